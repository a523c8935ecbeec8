"""Lightning's checkpoints, written atomically and read without running code."""

import io
import pickle
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from inpaintlab import discriminators, losses
from inpaintlab.config.schema import Learning
from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.weights import OWN_GENERATORS, read_checkpoint
from inpaintlab.storage.atomic import replacing
from inpaintlab.storage.run_folder import RunFolder

RUN_STATE = "RunCheckpoint"  # Its key among the callbacks' states.
OWN_PARTS = {
    *OWN_GENERATORS,
    *(f"{package.__name__}.{name}" for package in (discriminators, losses, torch.optim) for name in package.__all__),
    "inpaintlab.training.muon.Muon",
    "inpaintlab.training.schedules.Cosine",
}


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own is not atomic across file systems, and swallows permission errors."""

    def __init__(self) -> None:
        super().__init__()
        self._read_ahead: dict[Path, dict[str, Any]] = {}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        for name, state in checkpoint.get("callbacks", {}).items():
            _require_plain(name, state)
        with replacing(Path(path)) as partial, partial.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # How torch reports a full disk.
                raise (error.__context__ if isinstance(error.__context__, OSError) else OSError(str(error))) from error

    def read_ahead(self, path: Path) -> int:
        """The checkpoint's step. The Trainer's own reading then costs nothing."""
        self._read_ahead[path] = read_training_checkpoint(path)
        return self._read_ahead[path]["global_step"]

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return self._read_ahead.pop(Path(path), None) or read_training_checkpoint(Path(path))


def _require_plain(name: str, state: Any) -> None:
    """Found at the first save, and not at the resume that needed it."""
    content = io.BytesIO()
    try:
        torch.save(state, content)
        content.seek(0)
        torch.load(content, weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise InpaintlabError(
            f"The state of the callback {name} could not be loaded again without running code. "
            "Keep it to tensors, numbers, text, lists and dicts."
        ) from error


def read_training_checkpoint(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise InpaintlabError(f"{path} does not exist")
    checkpoint = read_checkpoint(path)
    return _from_format_1(checkpoint, RunFolder.around(path)) if checkpoint["format_version"] == 1 else checkpoint


def _from_format_1(old: dict[str, Any], run: RunFolder) -> dict[str, Any]:
    """`RunCheckpoint` adds the loops' position, and `Updater` splits the parameter groups."""
    checkpoint = {key: old[key] for key in ("format_version", "global_step", "state_dict", "architecture", "generator")}
    checkpoint |= {
        "pytorch-lightning_version": lightning.__version__,
        "epoch": 0,
        "optimizer_states": [updater["optimizer"] for updater in old["updaters"].values()],
        "lr_schedulers": [],
        "scalers": {name: updater["scaler"] for name, updater in old["updaters"].items()},
        "window": {f"loss/{name}": values for name, values in old["progress"]["losses"].items()},
        "callbacks": {RUN_STATE: {"best": old["progress"]["best"], "stopped_short_of": None}},
    }
    if run.is_run():
        settings = run.settings()
        checkpoint["hyper_parameters"] = {key: settings[key] for key in Learning.model_fields if key in settings}
        checkpoint["hyper_parameters"]["sums_stages"] = True
    return checkpoint
