"""Writes that leave either the old file or the whole new one."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from inpaintlab.errors import InpaintlabError

PARTIAL = ".partial"


@contextmanager
def replacing(target: Path, durable: bool = True) -> Iterator[Path]:
    """Yields a path beside `target` to write; it takes the target's place once the block succeeds."""
    partial = target.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        if durable:
            sync(partial)
        partial.replace(target)
    except OSError as error:
        raise InpaintlabError(f"Cannot write {target}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_bytes(target: Path, content: bytes) -> None:
    with replacing(target) as partial:
        partial.write_bytes(content)


def write_text(target: Path, text: str) -> None:
    write_bytes(target, text.encode("utf-8", "backslashreplace"))


def write_json(target: Path, value: Any) -> None:
    write_text(target, json.dumps(value, indent=2, allow_nan=False) + "\n")


def duplicate(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        try:
            os.link(source, partial)
        except OSError:  # Object stores and some network mounts have no hard links.
            shutil.copyfile(source, partial)


def remove_partials(folder: Path, recursive: bool = True) -> None:
    """Removes what a killed writer left behind. The caller must be the folder's only writer."""
    for partial in folder.glob(f"{'**/' * recursive}.{'[0-9a-f]' * 12}{PARTIAL}"):
        partial.unlink()
