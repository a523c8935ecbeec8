"""A run's folder: which files are its own, what state it is in, and who may write to it."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ValidationError

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.atomic import remove_partials, write_json, write_text
from inpaintlab.storage.ownership import holds, matching, require_replaceable
from inpaintlab.storage.records import FORMAT_VERSION, DamagedRecord, digest, read_record, require_known_format
from inpaintlab.storage.trust import quarantine

log = logging.getLogger(__name__)

SET_ASIDE = "set-aside"
NUMBERED_CHECKPOINTS = r"checkpoints/step-\d{9}\.ckpt"
SOURCE_COPIES = r"source/[\da-f]{16}"
PICTURES = r"pictures/(first|worst)-\d+\.png"
RESULT_FILES = ("results.json", "case_ids.txt", PICTURES, "per_image.csv")
# In the order in which they are set aside: after a kill part-way, what remains is refused, never resumed.
RUN_FILES = (
    *(r"checkpoints/(last|best)\.ckpt", NUMBERED_CHECKPOINTS, *RESULT_FILES, "weights.safetensors"),
    *(r"samples/step-\d{9}\.png", "metrics.csv", "timing.csv", "train.log", "unreadable.txt", SOURCE_COPIES),
    *(r"tensorboard/(events\.out\.tfevents\..*|hparams\.yaml)", "provenance.json", "validation_images.txt"),
    *("image_digests.npz", "split.json", "identity.json"),
)
SUBFOLDERS = ("checkpoints", "samples", "pictures")

State = Literal["missing", "waiting", "running", "interrupted", "failed", "finished", "damaged"]


class Status(BaseModel, frozen=True):
    """The contents of status.json.

    Attributes:
        step: The last step that was saved.
        best_step: The step of best.ckpt.
        stopped_short_of: The `steps` that a limit or a callback kept a finished run from reaching.
        restart_due: `restart=true` was asked for, and the job that will set this run aside has not got there yet.
        restarted: Set in a run that `restart=true` began. It names the SLURM job that did so.
    """

    state: State = "missing"
    step: int | None = None
    error: str | None = None
    best_step: int | None = None
    stopped_short_of: int | None = None
    unreadable_images: int = 0
    restart_due: bool = False
    restarted: dict[str, str | None] | None = None
    wandb_id: str | None = None
    wandb_place: dict[str, str | None] = {}
    mlflow_ids: dict[str, str] = {}


@dataclass(frozen=True)
class RunFolder:
    """The folder of a training run. An evaluation's output has the same files of results, and no others."""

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

    @property
    def lock_file(self) -> Path:
        return self.path / ".lock"

    def source_copy(self, code: Mapping[str, str]) -> Path:
        """The folder that holds the source of the plug-ins, for the code with these fingerprints."""
        return self.path / "source" / digest(dict(code))

    def source_copies(self) -> list[Path]:
        """The copies of its plug-ins' source: one, unless it has gone on with changed code."""
        return matching(self.path, [SOURCE_COPIES])

    @staticmethod
    def around(weights: Path) -> "RunFolder":
        """The folder that holds a weights file, or whose `checkpoints/` holds a checkpoint. It may be no run."""
        inside = (folder.parent for folder in weights.parents[:2] if folder.name == "checkpoints")
        return RunFolder(next(inside, weights.parent))

    def is_run(self) -> bool:
        """Whether config.yaml is ours. Weights may also lie beside some other program's."""
        return holds(self.config, b"format_version: ", b"\nrun_dir: ")

    def numbered_checkpoints(self) -> list[Path]:
        return matching(self.path, [NUMBERED_CHECKPOINTS])

    # Settings and state

    def read_settings(self) -> dict[str, Any]:
        """config.yaml as it is stored, quarantined. `Run.read` gives it upgraded and typed."""
        try:
            settings = yaml.load(self.config.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            require_known_format(settings.get("format_version") if isinstance(settings, dict) else None, self.config)
            return quarantine(settings, self.config)
        except (OSError, yaml.YAMLError, RecursionError) as error:
            raise InpaintlabError(f"Cannot read {self.config}: {error}") from error

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        versioned = {"format_version": FORMAT_VERSION, **settings}
        write_text(self.config, yaml.dump(versioned, Dumper=_Dumper, sort_keys=False, allow_unicode=True))

    def status(self) -> Status:
        path = self.path / "status.json"
        try:
            return Status.model_validate(read_record(path)) if path.exists() else Status()
        except (DamagedRecord, ValidationError):  # The checkpoint knows the step, so the next start mends this.
            return Status(state="damaged")

    def update_status(self, **changes: Any) -> None:
        status = self.status().model_copy(update=changes).model_dump(exclude_defaults=True)
        write_json(self.path / "status.json", {"format_version": FORMAT_VERSION, "step": None, "error": None} | status)

    def has_progress(self) -> bool:
        """Whether a checkpoint was ever saved. A kill before the first last.ckpt loses nothing."""
        return self.last_checkpoint.exists() or self.status().step is not None

    def has_results(self) -> bool:
        """Whether a run has ended well, and all that it left is still there."""
        with suppress(DamagedRecord):
            is_whole = self.weights.exists() and self.per_image.exists() and bool(read_record(self.results))
            return is_whole and self.status().state == "finished"
        return False

    def recovery_hint(self) -> str:
        names = ", ".join(path.name for path in self.numbered_checkpoints())
        return f"To go on, move one of {names} to last.ckpt." if names else "To begin again, add restart=true."

    # Its own files

    def run_files(self, callbacks: Iterable[str]) -> list[Path]:
        """The files here that a run with these callbacks writes, apart from config.yaml and status.json."""
        folders = "|".join([r"\w+-\d+", *map(re.escape, callbacks)])  # The first is for those passed from Python.
        wandb = [rf"wandb/.*run-[\d_]+-{re.escape(run_id)}"] if (run_id := self.status().wandb_id) else []
        return matching(self.path, [rf"checkpoints/({folders})/.*\.ckpt", *wandb, *RUN_FILES])

    def require_usable(self, callbacks: Iterable[str]) -> None:
        """Raise if a run would replace somebody else's file here. Other files do no harm."""
        status, identity = self.path / "status.json", self.path / "identity.json"
        # The files are listed first, since another sweep may be beginning this run. It writes identity.json first.
        files = [path for path in (self.config, status, *self.run_files(callbacks)) if os.path.lexists(path)]
        is_ours = self.is_run() or holds(status, b'"format_version"', b'"state"', b'"step"')
        is_ours = is_ours or holds(identity, b'"format_version"', b'"pinned"', b'"limits"')
        if self.log in files and holds(self.log) and not self.log.stat().st_size:  # The shell made it for our output.
            files.remove(self.log)
        require_replaceable(files, is_ours, "run_dir")

    def set_aside(self, files: Iterable[Path]) -> Path:
        """Move these files into a new, numbered subfolder. The caller must be the folder's only writer."""
        earlier = [int(path.name) for path in matching(self.path, [rf"{SET_ASIDE}/\d+"])]
        target = self.path / SET_ASIDE / str(max(earlier, default=0) + 1)
        for path in files:
            moved = target / path.relative_to(self.path)
            moved.parent.mkdir(parents=True, exist_ok=True)
            path.rename(moved)
        return target

    # Locks

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Be the folder's only writer. If another process is, raise or, with `wait`, wait until it has left."""
        with self._opened(self.lock_file) as descriptor:
            if not _take(descriptor, wait=False):
                if not wait:
                    raise InpaintlabError(f"Another process is training in {self.path}")
                log.info(f"Waiting for another process that works in {self.path}")
                _take(descriptor, wait=True)
            for name in ("", *SUBFOLDERS):
                remove_partials(self.path / name, recursive=False)
            yield

    def is_being_written(self) -> bool:
        """Whether another process holds `locked`. It only looks, so it keeps no job from starting."""
        with suppress(FileNotFoundError), self.lock_file.open("rb") as file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
            except (BlockingIOError, PermissionError):
                return True
        return False

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Serialise short changes that several commands or nodes may want to make, such as asking for a restart."""
        with self._opened(self.path / ".decision") as descriptor:
            _take(descriptor, wait=True)
            yield

    @contextmanager
    def _opened(self, path: Path) -> Iterator[int]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InpaintlabError(f"Cannot write to {self.path}: {error.strerror}") from error
        try:
            yield descriptor
        finally:
            os.close(descriptor)


class _Dumper(yaml.SafeDumper):
    """Writes a quarantined `_target_` as the text that it is."""


_Dumper.add_multi_representer(str, lambda dumper, text: dumper.represent_str(str(text)))


def _take(descriptor: int, wait: bool) -> bool:
    """Take a POSIX lock, which works over NFS and dies with its process. flock would live on in loader workers."""
    try:
        import fcntl
    except ImportError:
        raise InpaintlabError("Training and sweeps need Linux, because this system has no POSIX file locks") from None
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
