"""The stored index of a folder's images, which every rank, worker and job shares."""

import hashlib
import json
import os
import re
import time
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
from filelock import FileLock

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.atomic import replacing
from inpaintlab.storage.records import FORMAT_VERSION, cache_folder, digest

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp")
LAMA_MASK = re.compile(r"(.+)_mask\d*")


def key_of(name: str) -> str:
    """What identifies an image: its relative path without the suffix, with accents spelled one way."""
    return unicodedata.normalize("NFC", name.rpartition(".")[0])


def hash_of(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(key), digest_size=8).digest())


def current_index(folder: Path) -> pa.RecordBatch:
    """The tree is walked again only after one of its folders has changed."""
    index = cache_folder("index") / f"{digest(os.fsencode(folder.resolve()))}-v{FORMAT_VERSION}.arrow"
    table = _read_if_fresh(index, folder)
    if table is None:
        with FileLock(index.with_suffix(".lock")):
            table = _read_if_fresh(index, folder)
            if table is None:
                _write_index(index, folder)
                pa.default_memory_pool().release_unused()
                table = _read(index)
    return table


def _read(index: Path) -> pa.RecordBatch:
    return pa.ipc.open_file(pa.memory_map(str(index))).get_batch(0)


def _read_if_fresh(index: Path, folder: Path) -> pa.RecordBatch | None:
    try:
        table = _read(index)
        stamps = json.loads(table.schema.metadata[b"folders"])
        return table if all(_stamp(folder / name) == stamp for name, stamp in stamps.items()) else None
    except (OSError, pa.ArrowException):
        return None


def _stamp(folder: Path) -> list[int]:
    # tar and rsync set mtime back; ctime cannot be set.
    status = folder.stat()
    return [status.st_mtime_ns, status.st_ctime_ns]


def _settled_stamp(folder: Path) -> list[int]:
    """Waits out the file system's clock tick, so that any later change gives another stamp."""
    stamp = _stamp(folder)
    tick = 1.0 if stamp[1] % 10**9 == 0 else 0.02
    time.sleep(min(tick, max(0.0, stamp[1] / 1e9 + tick - time.time())))
    return stamp


def _walk(folder: Path) -> tuple[list[str], dict[str, list[int]]]:
    names, stamps = [], {}
    pending: list[tuple[str, frozenset[Path]]] = [("", frozenset())]
    while pending:
        prefix, ancestors = pending.pop()
        real = (folder / prefix).resolve()
        if real in ancestors:  # A symbolic link that loops.
            continue
        try:
            stamps[prefix] = _settled_stamp(real)
            with os.scandir(real) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or entry.name == "__MACOSX":
                        continue
                    if entry.is_dir():
                        pending.append((f"{prefix}{entry.name}/", ancestors | {real}))
                    elif entry.name.lower().endswith(SUFFIXES):
                        names.append(prefix + entry.name)
        except OSError as error:
            raise InpaintlabError(f"Cannot list {folder / prefix}: {error.strerror}") from error
    return sorted(names), stamps


def _write_index(index: Path, folder: Path) -> None:
    names, stamps = _walk(folder)
    hashes = np.fromiter((hash_of(key_of(name)) for name in names), np.uint64, len(names))
    masks = {
        row: hash_of(match[1])
        for row, name in enumerate(names)
        if "_mask" in name and (match := LAMA_MASK.fullmatch(key_of(name)))
    }
    is_mask = np.zeros(len(names), np.uint8)
    is_mask[list(masks)] = np.isin(np.array(list(masks.values()), np.uint64), hashes)
    columns = {"name": pa.array(map(os.fsencode, names), pa.large_binary()), "hash": hashes, "is_mask": is_mask}
    table = pa.record_batch(columns, metadata={"folders": json.dumps(stamps)})
    with replacing(index) as partial, pa.ipc.new_file(str(partial), table.schema) as writer:
        writer.write_batch(table)
