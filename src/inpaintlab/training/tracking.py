"""Weights & Biases. The client is imported only when the user has chosen it."""

import netrc
import os
import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlparse

from PIL import Image

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import flatten
from inpaintlab.storage.run_folder import RunFolder


def require_login(mode: str | None) -> None:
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


class WandbTracker:
    def __init__(self, folder: RunFolder, settings: Mapping[str, Any]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self.folder, options = folder, settings["logger"]
        self.upload_weights = options["upload_weights"]
        if "wandb_id" not in folder.status():
            folder.update_status(wandb_id=uuid.uuid4().hex[:12])
        try:
            self.run = wandb.init(
                id=folder.status()["wandb_id"],
                resume="allow",
                name=folder.path.name,
                group=settings["study"],
                project=options["project"],
                entity=options["entity"],
                tags=options["tags"],
                mode=options["mode"],
                dir=folder.path,
                config=dict(settings),
                allow_val_change=True,
                settings=wandb.Settings(quiet=True, console="off"),
            )
        except wandb.Error as error:
            raise InpaintlabError(f"W&B did not start: {error}") from error
        self.run.define_metric("*", step_metric="step")

    def log(self, step: int, values: Mapping[str, float], picture: Image.Image | None) -> None:
        import wandb

        if step < self.run.step:  # Done again after a kill, and already on the server.
            return
        panels = {"samples": wandb.Image(picture, caption="masked, coarse, final, original")} if picture else {}
        self.run.log({"step": step, **values, **panels}, step=step, commit=True)

    def finish(self, results: Mapping[str, Any] | None) -> None:
        if results:
            by_set = {name: group["metrics"] for name, group in results["mask_sets"].items()}
            summary = {"n": results["n"], "protocol_id": results["protocol_id"], **results["metrics"], **by_set}
            self.run.summary.update({f"test/{key.replace('.', '/')}": value for key, value in flatten(summary)})
            if self.upload_weights:
                self.run.log_artifact(self.folder.weights, name=f"weights-{self.run.id}", type="model")
        self.run.finish(exit_code=0 if results else 1)
