"""A run's folder: where things are, what state it is in, and who may write to it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.atomic import remove_partials, write_json, write_text
from inpaintlab.storage.records import FORMAT_VERSION, flatten, read_record, require_known_format

# Settings that say where, how fast or for how long a run goes. All others decide its result.
OPERATIONAL = frozenset(
    {"labels", "study", "run_dir", "runs", "steps", "logger", "cluster", "pretrained", "allow_class"}
    | {"accelerator", "devices", "nodes", "workers", "compile", "micro_batch_size", "activation_checkpointing"}
    | {"log_every", "val_every", "checkpoint_every", "checkpoint_minutes", "keep_checkpoints"}
    | {"max_unreadable", "allow_changed_data", "deterministic", "format_version", "cuda_graphs"}
)
MOVABLE = ("dataset.root", "dataset.val_list")  # The split's fingerprint guards these instead.


def identity(settings: Mapping[str, Any]) -> dict[str, Any]:
    return dict(flatten({key: value for key, value in settings.items() if key not in OPERATIONAL}))


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in {*first, *second} if first.get(key) != second.get(key))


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

    def numbered_checkpoints(self) -> list[Path]:
        return sorted(self.checkpoints.glob("step-*.ckpt"))

    def settings(self) -> dict[str, Any]:
        try:
            settings = yaml.safe_load(self.config.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise InpaintlabError(f"Cannot read {self.config}: {error}") from error
        require_known_format(settings.get("format_version") if isinstance(settings, dict) else None, self.config)
        return settings

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        versioned = {"format_version": FORMAT_VERSION, **settings}
        write_text(self.config, yaml.safe_dump(versioned, sort_keys=False, allow_unicode=True))

    def status(self) -> dict[str, Any]:
        """`state` is missing, running, interrupted, failed or finished; `step` is the last one saved."""
        path = self.path / "status.json"
        return read_record(path) if path.exists() else {"state": "missing", "step": None}

    def update_status(self, **changes: Any) -> None:
        write_json(self.path / "status.json", {"format_version": FORMAT_VERSION, **self.status(), **changes})

    def has_progress(self) -> bool:
        # The first save writes other files before last.ckpt; a kill between them loses nothing.
        return self.last_checkpoint.exists() or self.status()["step"] is not None

    def is_finished(self, settings: Mapping[str, Any]) -> bool:
        status = self.status()
        done = status["state"] == "finished" and status["step"] == settings["steps"] and self.results.exists()
        return done and self.weights.exists() and identity(self.settings()) == identity(settings)

    def require_resumable(self, settings: Mapping[str, Any]) -> None:
        """Passes for a new folder too."""
        if not self.has_progress():
            if self.config.exists():
                self.settings()
            elif self.weights.exists() or self.results.exists() or any(self.checkpoints.glob("*.ckpt")):
                raise InpaintlabError(f"{self.path} holds weights or results but no config.yaml. Use another run_dir.")
            return
        old, new = identity(self.settings()), identity(settings)
        if changed := [key for key in differences(old, new) if key not in MOVABLE]:
            lines = [f"  {key}: {old.get(key)!r} there, {new.get(key)!r} now" for key in changed[:12]]
            raise InpaintlabError(
                "\n".join([f"{self.path} holds a run with other settings:", *lines])
                + "\nUse another run_dir; init_from starts it from this run's weights."
            )
        if not self.last_checkpoint.exists():
            raise InpaintlabError(f"{self.last_checkpoint} is missing. {self.recovery_hint()}")
        if (self.status()["step"] or 0) > settings["steps"]:
            raise InpaintlabError(f"{self.path} is at step {self.status()['step']}, past steps={settings['steps']}")

    def recovery_hint(self) -> str:
        names = ", ".join(path.name for path in self.numbered_checkpoints())
        return f"To go on, move one of {names} to last.ckpt." if names else "To start again, use another run_dir."

    @contextmanager
    def locked(self) -> Iterator[None]:
        import fcntl

        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InpaintlabError(f"Cannot write to {self.path}: {error.strerror}") from error
        try:
            # A POSIX lock works over NFS and dies with its process; flock would live on in loader workers.
            try:
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError) as error:
                raise InpaintlabError(f"Another process is training in {self.path}") from error
            remove_partials(self.path)
            yield
        finally:
            os.close(descriptor)
