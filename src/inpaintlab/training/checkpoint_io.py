"""Lightning's checkpoints, written atomically and read without running code."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from inpaintlab.config.schema import Learning
from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.weights import read_checkpoint
from inpaintlab.runs import migrate
from inpaintlab.runs.folder import RunFolder
from inpaintlab.storage.atomic import replacing
from inpaintlab.storage.ownership import local_path


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes and reads a Trainer's checkpoints. Lightning's own is not atomic, and swallows permission errors."""

    def __init__(self) -> None:
        super().__init__()
        self._read_ahead: dict[Path, dict[str, Any]] = {}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        for name, state in checkpoint.get("callbacks", {}).items():
            _require_plain(name, state)
        with replacing(local_path(path)) as partial, partial.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # How torch reports a full disk.
                raise (error.__context__ if isinstance(error.__context__, OSError) else OSError(str(error))) from error

    def read_ahead(self, path: Path) -> int:
        """Read a checkpoint now, and return its step. The Trainer's own reading then costs nothing."""
        self._read_ahead[path] = read_training_checkpoint(path)
        return self._read_ahead[path]["global_step"]

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return self._read_ahead.pop(Path(path), None) or read_training_checkpoint(Path(path))


def _require_plain(name: str, state: Any) -> None:
    """Refuse a callback's state that could not be loaded safely: at the first save, and not only at a resume."""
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
    return migrate.training_checkpoint(read_checkpoint(path), RunFolder.around(path), list(Learning.model_fields))
