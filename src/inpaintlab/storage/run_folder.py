"""A run's folder: where things are, what state it is in, and who may write to it."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.atomic import remove_partials, write_json, write_text
from inpaintlab.storage.records import FORMAT_VERSION, DamagedRecord, read_record, require_known_format

log = logging.getLogger(__name__)

SET_ASIDE = "set-aside"
RESULT_FILES = ("results.json", "per_image.csv", "case_ids.txt", "pictures")
# In the order in which they are set aside: after a kill part-way, what remains is refused, never resumed.
RUN_FILES = (
    *("checkpoints", *RESULT_FILES, "weights.safetensors", "samples", "metrics.csv", "timing.csv"),
    *("wandb", "tensorboard", "train.log"),
    *("unreadable.txt", "provenance.json", "validation_images.txt", "image_digests.npz", "split.json"),
    *("identity.json", "config.yaml", "status.json"),
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def last_checkpoint(self) -> Path:
        return self.checkpoints / "last.ckpt"

    @property
    def weights(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def results(self) -> Path:
        return self.path / "results.json"

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    @property
    def per_image(self) -> Path:
        return self.path / "per_image.csv"

    @staticmethod
    def around(weights: Path) -> "RunFolder":
        """The run that a weights file or checkpoint lies in, if `is_run`."""
        return RunFolder(weights.parent.parent if weights.parent.name == "checkpoints" else weights.parent)

    def is_run(self) -> bool:
        """Weights may also lie beside some other program's config.yaml."""
        return self.config.is_file() and b"format_version:" in self.config.read_bytes()

    def numbered_checkpoints(self) -> list[Path]:
        return sorted(self.checkpoints.glob("step-*.ckpt"))

    def settings(self) -> dict[str, Any]:
        try:
            settings = yaml.load(self.config.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except (OSError, yaml.YAMLError) as error:
            raise InpaintlabError(f"Cannot read {self.config}: {error}") from error
        require_known_format(settings.get("format_version") if isinstance(settings, dict) else None, self.config)
        return settings

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        versioned = {"format_version": FORMAT_VERSION, **settings}
        write_text(self.config, yaml.safe_dump(versioned, sort_keys=False, allow_unicode=True))

    def status(self) -> dict[str, Any]:
        """`state` is missing, waiting, running, interrupted, failed, finished or damaged. `step` is the last saved."""
        path = self.path / "status.json"
        try:
            return read_record(path) if path.exists() else {"state": "missing", "step": None}
        except DamagedRecord:  # The checkpoint knows the step, so the next start mends this.
            return {"state": "damaged", "step": None}

    def update_status(self, **changes: Any) -> None:
        write_json(self.path / "status.json", {**self.status(), **changes, "format_version": FORMAT_VERSION})

    def has_progress(self) -> bool:
        # The first save writes other files before last.ckpt; a kill between them loses nothing.
        return self.last_checkpoint.exists() or self.status()["step"] is not None

    def has_finished(self, steps: int) -> bool:
        """Whether all is there that a run of `steps` leaves. It says nothing about which run that was."""
        status = self.status()
        if status["state"] != "finished" or steps != (status.get("stopped_short_of") or status["step"]):
            return False
        with suppress(DamagedRecord):
            return bool(read_record(self.results)) and self.weights.exists() and self.per_image.exists()
        return False

    def require_own(self) -> None:
        """A folder in which no run has begun must not hold what a run would overwrite."""
        if self.config.exists():
            self.settings()
        elif self.weights.exists() or self.results.exists() or any(self.checkpoints.glob("*.ckpt")):
            raise InpaintlabError(f"{self.path} holds weights or results but no config.yaml. Use another run_dir.")

    def require_checkpoint(self, steps: int) -> None:
        if not self.last_checkpoint.exists():
            raise InpaintlabError(f"{self.last_checkpoint} is missing. {self.recovery_hint()}")
        if (self.status()["step"] or 0) > steps:
            raise InpaintlabError(f"{self.path} is at step {self.status()['step']}, past steps={steps}")

    def recovery_hint(self) -> str:
        names = ", ".join(path.name for path in self.numbered_checkpoints())
        return f"To go on, move one of {names} to last.ckpt." if names else "To begin again, add restart=true."

    def set_aside(self, names: tuple[str, ...] = RUN_FILES) -> Path:
        """Moves these files into a new, numbered subfolder. The caller must be the folder's only writer."""
        earlier = [int(path.name) for path in (self.path / SET_ASIDE).glob("*") if path.name.isdecimal()]
        target = self.path / SET_ASIDE / str(max(earlier, default=0) + 1)
        target.mkdir(parents=True)
        for name in names:
            if (self.path / name).exists():
                (self.path / name).rename(target / name)
        return target

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held by the one process that writes to the run."""
        with self._lock(".lock") as descriptor:
            if not _take(descriptor, wait=False):
                raise InpaintlabError(f"Another process is training in {self.path}")
            remove_partials(self.path)
            yield

    def is_being_written(self) -> bool:
        """Whether another process holds `locked`. It only looks, so it keeps no job from starting."""
        with suppress(FileNotFoundError), (self.path / ".lock").open("rb") as file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
            except (BlockingIOError, PermissionError):
                return True
        return False

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """Waits until no other sweep and no single run is at work here, and keeps other sweeps waiting."""
        with self._lock(".turn") as turn:
            with self._lock(".lock") as writer:
                for descriptor in (turn, writer):
                    if not _take(descriptor, wait=False):
                        log.info(f"Waiting for another process that works in {self.path}")
                        _take(descriptor, wait=True)
            yield

    @contextmanager
    def deciding(self) -> Iterator[None]:
        """For a moment's decision that each of a job's ranks comes to, and that only the first must act on."""
        with self._lock(".decision") as descriptor:
            _take(descriptor, wait=True)
            yield

    @contextmanager
    def _lock(self, name: str) -> Iterator[int]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path / name, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InpaintlabError(f"Cannot write to {self.path}: {error.strerror}") from error
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def _take(descriptor: int, wait: bool) -> bool:
    """A POSIX lock works over NFS and dies with its process; flock would live on in loader workers."""
    import fcntl

    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
