"""What a run is: its deciding settings, the contents of its inputs and the behaviour of its code."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from inpaintlab.config.settings import OF_SCORING, Flat, deciding, places
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.atomic import write_json
from inpaintlab.storage.records import FORMAT_VERSION, differences, read_record
from inpaintlab.storage.run_folder import RunFolder


class Code(BaseModel):
    source: str
    # For each tensor that the part made from fixed inputs: a tolerance, then some projections. None if it did not run.
    behaviour: list[list[float]] | None

    def behaves_like(self, other: "Code") -> bool:
        if self.source == other.source:
            return True
        if self.behaviour is None or other.behaviour is None or len(self.behaviour) != len(other.behaviour):
            return False
        ours, theirs = np.array(self.behaviour, ndmin=2), np.array(other.behaviour, ndmin=2)
        return bool((abs(ours - theirs) <= ours[:, :1]).all())


class Model(BaseModel):
    """Some weights, and the run that made them. None means not known."""

    source: str
    digest: str | None = None
    step: int | None = None
    run: "Run | None" = None


class Run(BaseModel):
    """Format 1 recorded no masks, no code and no digest of the starting weights."""

    settings: dict[str, Any]  # In config.yaml.
    data: dict[str, Any] | None = None  # The training side, in split.json.
    masks: dict[str, str] = {}  # Of each folder of masks, by the key that names it.
    code: dict[str, Code] = {}
    start: Model | None = None
    history: list[str] = []  # What held for the earlier steps, where that was changed on the way.
    began_in_format: int = FORMAT_VERSION
    stopped_at: int | None = None  # The step at which a callback ended it, in status.json.

    @staticmethod
    def read(folder: RunFolder, descendants: tuple[Path, ...] = ()) -> "Run":
        settings, split, path = folder.settings(), folder.path / "split.json", folder.path / "identity.json"
        data = read_record(split)["train"] if split.exists() else None
        if not path.exists():
            return Run.of_format_1(settings, folder.path, data, descendants)
        status = folder.status()
        stopped_at = status["step"] if status["state"] == "finished" and status.get("stopped_short_of") else None
        try:
            return Run.model_validate(
                read_record(path) | {"settings": settings, "data": data, "stopped_at": stopped_at}
            )
        except ValidationError as error:
            raise InpaintlabError(f"{path} is damaged: {error.errors()[0]['msg']}") from error

    @staticmethod
    def of_format_1(
        settings: dict[str, Any], folder: Path, data: dict[str, Any] | None = None, descendants: tuple[Path, ...] = ()
    ) -> "Run":
        start = None
        if source := settings["init_from"]:
            start, parent = Model(source=source), run_at(source, beside=folder)
            if parent and parent.path not in (folder, *descendants):
                with suppress(InpaintlabError):  # Damage to one run must not spread to another.
                    start.run = Run.read(parent, (folder, *descendants))
        return Run(settings=settings, data=data, start=start, began_in_format=settings.get("format_version", 1))

    @cached_property
    def recipe(self) -> Flat:
        """The settings that make the weights, apart from the seed."""
        return {
            key: value for key, value in deciding(self.settings).items() if not key.startswith(("seed", *OF_SCORING))
        }

    @cached_property
    def places(self) -> Flat:
        return places(self.settings)

    def write(self, folder: RunFolder) -> None:
        """All but the settings and the data, which have their own files."""
        own = self.model_dump(exclude={"settings", "data", "stopped_at"})
        write_json(folder.path / "identity.json", {"format_version": FORMAT_VERSION, **own})

    def adopt(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings as they apply to this run. One of format 1 goes on with its masks, metrics and loss."""
        if self.began_in_format > 1:
            return dict(settings)
        protocol = settings["protocol"] | {"own_masks": None}
        if protocol["name"] == "perceptual":  # Format 1 had no `texture`.
            protocol["metrics"] = [name for name in protocol["metrics"] if name != "texture"]
        return {**settings, "protocol": protocol, "sums_stages": True}

    def changed_settings(self, settings: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        old, new = deciding(self.settings), deciding(self.adopt(settings))
        return {key: (old.get(key), new.get(key)) for key in differences(old, new)}


def run_at(source: str, beside: Path) -> RunFolder | None:
    """The run that `init_from=source` names. If a study has moved, it lies beside the run that started from it."""
    path = Path(source)
    named = RunFolder.around(path).path if path.suffix in (".ckpt", ".safetensors") else path
    folders = map(RunFolder, (named,) if named.exists() else (beside.parent / named.name,))
    return next((folder for folder in folders if folder.is_run()), None)
