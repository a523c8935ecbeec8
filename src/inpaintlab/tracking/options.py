"""What `logger.*` and the client's own settings ask of `wandb.init`. Nothing here starts the client's service."""

import inspect
import netrc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from pydantic import ValidationError

from inpaintlab.config.loggers import is_wandb, logger_components
from inpaintlab.errors import InpaintlabError
from inpaintlab.runs.folder import RunFolder

OWN_KEYS = ("_target_", "upload_weights", "sweep")
# The client's settings behind the arguments of `wandb.init`, where their names differ.
SETTING_OF = {"id": "run_id", "name": "run_name", "group": "run_group", "tags": "run_tags", "job_type": "run_job_type"}
CLIENT_DEFAULTS = {"quiet": True, "init_timeout": 20, "finish_timeout": 60}
NOT_ONLINE = ("offline", "dryrun", "disabled")


def client_settings(**chosen: Any) -> Any:
    """Those of the client's files and WANDB_* variables. `wandb.setup()` would export its socket to every job."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    folder = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    with _explaining():
        settings = wandb.Settings(settings_system=str(folder / "settings"), quiet=True)
        settings.update_from_system_settings()
        settings.update_from_env_vars(dict(os.environ))
        settings.update_from_settings(wandb.Settings(**chosen))
    return settings


def default_names(part: Mapping[str, Any], folder: RunFolder) -> dict[str, Any]:
    """A folder's name holds its swept values, unless it was named by the user or for an agent."""
    sweep = part.get("sweep") or {}
    return {
        "dir": str(folder.path),
        "name": " ".join([folder.path.name, *sweep.get("values", ())]),
        "group": sweep.get("name"),
    }


def init_arguments(part: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The user's keys come first, then the client's own settings, then `defaults`."""
    chosen = {key: value for key, value in part.items() if key not in OWN_KEYS and value not in (None, [])}
    if chosen.pop("offline", False):  # This and the next are Lightning's words.
        chosen["mode"] = "offline"
    if "save_dir" in chosen:
        chosen["dir"] = chosen.pop("save_dir")
    if "tags" in chosen:
        chosen["tags"] = list(map(str, chosen["tags"] if isinstance(chosen["tags"], list) else [chosen["tags"]]))
    client = client_settings(**chosen.get("settings", {}))
    arguments = {"project": "inpaintlab", "resume": "allow", "allow_val_change": True, **defaults}
    for key in ("project", "entity", "name", "group", "job_type"):
        arguments[key] = getattr(client, SETTING_OF.get(key, key)) or arguments.get(key)
    arguments |= {"mode": client.mode} | chosen
    arguments["config"] = defaults.get("config", {}) | chosen.get("config", {})
    if client.sweep_id:  # Under an agent the client ignores any others.
        arguments |= {"id": client.run_id, "project": client.project, "entity": client.entity}
    limits = {
        key: getattr(client, key) if key in client.model_fields_set else own for key, own in CLIENT_DEFAULTS.items()
    }
    arguments["settings"] = limits | chosen.get("settings", {}) | {"finish_timeout_raises": True}
    return arguments


def require_usable(logger: Mapping[str, Any]) -> None:
    """Before launch, because inside a job nothing about W&B is an error."""
    for key, part in logger_components(logger).items():
        if is_wandb(part):
            with _explaining():
                settings = _checked_settings(key, init_arguments(part, {}))
            if settings.mode not in NOT_ONLINE:
                _require_login(settings)


@contextmanager
def _explaining() -> Iterator[None]:
    import wandb

    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise InpaintlabError(f"W&B refuses {where}: {problem['msg'].removeprefix('Value error, ')}") from error
    except (wandb.Error, TypeError, ValueError) as error:
        raise InpaintlabError(f"W&B refuses its settings: {error}") from error


def _checked_settings(key: str, arguments: dict[str, Any]) -> Any:
    import wandb

    if unknown := sorted(arguments.keys() - inspect.signature(wandb.init).parameters.keys()):
        hint = f" For log_model, use {key}.upload_weights=true." if "log_model" in unknown else ""
        raise InpaintlabError(f"{key}.{unknown[0]} is no argument of wandb.init.{hint}")
    given = {SETTING_OF.get(name, name): value for name, value in arguments.items() if value is not None}
    known = {name: value for name, value in given.items() if name in wandb.Settings.model_fields}
    return client_settings(**arguments["settings"] | known)


def _require_login(settings: Any) -> None:
    """Looks where the client looks, without asking the server or the user."""
    if settings.api_key or settings.identity_token_file:
        return
    host, path = urlparse(settings.base_url).netloc, Path(os.environ.get("NETRC") or "~/.netrc").expanduser()
    try:
        logged_in = netrc.netrc(path).authenticators(host) is not None
    except (OSError, netrc.NetrcParseError):
        logged_in = False
    if not logged_in:
        raise InpaintlabError(
            f"Not logged in to W&B at {host}. Run `wandb login`, set WANDB_API_KEY, or use logger.mode=offline."
        )
