"""Reading the `logger` settings. W&B's client is imported only when the user has chosen it."""

import netrc
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlparse

from inpaintlab.errors import InpaintlabError

WANDB = "inpaintlab.training.loggers.Wandb"


def logger_parts(logger: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By their key. A logger lies under `logger.NAME` or, as W&B's does, under `logger` itself.

    Keys beside a single named logger are that logger's too.
    """
    named = {key: value for key, value in logger.items() if isinstance(value, dict) and "_target_" in value}
    flat = {key: value for key, value in logger.items() if key not in named}
    parts = {f"logger.{key}": part for key, part in named.items()}
    if "_target_" in flat:
        return {"logger": flat} | parts
    if flat and len(parts) != 1:
        choices = " or ".join(f"{key}.KEY" for key in parts) or "a logger first, as in logger=wandb"
        raise ValueError(f"logger.{next(iter(flat))} belongs to no logger. Choose {choices}")
    return {key: part | flat for key, part in parts.items()}


def require_logins(logger: Mapping[str, Any]) -> None:
    for part in logger_parts(logger).values():
        if part["_target_"] == WANDB:
            _require_wandb_login("offline" if part.get("offline") else part.get("mode"))


def _require_wandb_login(mode: str | None) -> None:
    """Looks where the client looks, without asking the server or the user."""
    if (mode or os.environ.get("WANDB_MODE", "online")) in ("offline", "dryrun", "disabled"):
        return
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return
    import wandb

    host = urlparse(wandb.setup().settings.base_url).netloc
    try:
        logged_in = netrc.netrc(os.environ.get("NETRC")).authenticators(host) is not None
    except (OSError, netrc.NetrcParseError):
        logged_in = False
    if not logged_in:
        raise InpaintlabError(
            f"Not logged in to W&B at {host}. Run `wandb login`, set WANDB_API_KEY, or use logger.mode=offline."
        )
