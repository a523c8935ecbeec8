"""The stored index of a folder's images, which every rank, worker and job shares."""

import hashlib
import json
import os
import time
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from filelock import FileLock
from numpy.typing import NDArray

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.copies import cache_file, is_local
from inpaintlab.images.formats import SUFFIXES, is_image_name
from inpaintlab.images.layouts import MASK, MASK_NAME, OTHER, PHOTO, masks_folders, photos_among
from inpaintlab.storage.atomic import replacing
from inpaintlab.storage.records import digest

INDEX_VERSION = 3


class Found(NamedTuple):
    folder: Path
    names: list[str]  # Sorted, and relative to the folder.
    stamps: dict[str, list[int]]  # Of the folders that were looked in.
    skipped: dict[str, int]  # By suffix, or "hidden".
    pairs: Sequence[tuple[str, str]] = ()  # That a table states: a photo's real path, and its mask's name.


def key_of(name: str) -> str:
    """What identifies an image: its relative path without the suffix, with accents spelled one way."""
    return unicodedata.normalize("NFC", name.rpartition(".")[0])


def hash_of(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(key), digest_size=8).digest())


def current_index(folder: Path) -> pa.RecordBatch:
    """The tree is walked again only after one of its folders has changed."""
    return stored_index([str(folder.resolve())], folder, folder, lambda: _walk(folder))


def stored_index(identity: list[str], source: Path, base: Path, find: Callable[[], Found]) -> pa.RecordBatch:
    """One process calls `find`, for the files in or near `source`; the others wait for its table.

    Its stamps are of folders relative to `base`.
    """
    index = cache_file(source, f"{digest([identity, SUFFIXES])}-v{INDEX_VERSION}.arrow")
    table = _read_if_fresh(index, base)
    if table is None:
        with FileLock(index.with_suffix(".lock")):
            table = _read_if_fresh(index, base)
            if table is None:
                _write_index(index, find())
                pa.default_memory_pool().release_unused()
                table = _read(index)
    return table


def _read(index: Path) -> pa.RecordBatch:
    # On NFS, a mapped file that another node replaces gives SIGBUS.
    content = pa.memory_map(str(index)) if is_local(index) else pa.py_buffer(index.read_bytes())
    return pa.ipc.open_file(content).get_batch(0)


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


def settled_stamp(folder: Path) -> list[int]:
    """Waits out the file system's clock tick, so that any later change gives another stamp."""
    stamp = _stamp(folder)
    tick = 1.0 if stamp[1] % 10**9 == 0 else 0.02
    time.sleep(min(tick, max(0.0, stamp[1] / 1e9 + tick - time.time())))
    return stamp


def _walk(folder: Path) -> Found:
    names, stamps = [], {}
    skipped: Counter[str] = Counter()
    pending: list[tuple[str, frozenset[Path]]] = [("", frozenset())]
    while pending:
        prefix, ancestors = pending.pop()
        real = (folder / prefix).resolve()
        if real in ancestors:  # A symbolic link that loops.
            continue
        try:
            stamps[prefix] = settled_stamp(real)
            with os.scandir(real) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or entry.name == "__MACOSX":
                        skipped["hidden"] += 1
                    elif entry.is_dir():
                        pending.append((f"{prefix}{entry.name}/", ancestors | {real}))
                    elif is_image_name(entry.name):
                        names.append(prefix + entry.name)
                    else:
                        skipped[Path(entry.name).suffix.lower() or "without a suffix"] += 1
        except OSError as error:
            raise InpaintlabError(f"Cannot list {folder / prefix}: {error.strerror}") from error
    return Found(folder, sorted(names), stamps, skipped)


def _write_index(index: Path, found: Found) -> None:
    names = found.names
    hashes = np.fromiter((hash_of(key_of(name)) for name in names), np.uint64, len(names))
    roles, owners = _roles_and_owners(found.folder, names, hashes)
    columns = {
        "name": pa.array(map(os.fsencode, names), pa.large_binary()),
        "hash": hashes,
        "role": roles,
        "owner": owners,
    }
    metadata = {"folders": found.stamps, "skipped": found.skipped, "root": str(found.folder), "pairs": found.pairs}
    table = pa.record_batch(columns, metadata={key: json.dumps(value) for key, value in metadata.items()})
    with replacing(index) as partial, pa.ipc.new_file(str(partial), table.schema) as writer:
        writer.write_batch(table)


def _roles_and_owners(folder: Path, names: list[str], hashes: NDArray) -> tuple[NDArray, NDArray]:
    """An owner is the hash of the photo that a file would be a mask of, other than its namesake; or 0."""
    roles, owners = np.full(len(names), PHOTO, np.uint8), np.zeros(len(names), np.uint64)
    suspects = [row for row, name in enumerate(names) if "mask" in name.lower()]
    if not suspects:
        return roles, owners
    for row in suspects:
        if match := MASK_NAME.fullmatch(key_of(names[row])):
            owners[row] = hash_of(match[1])
    beside = np.flatnonzero((owners != 0) & np.isin(owners, hashes)).tolist()
    photos = photos_among(folder, [names[row] for row in beside])
    for row in beside:
        if names[row] in photos:
            owners[row] = 0
        else:
            roles[row] = MASK

    members = defaultdict(list)
    for name in names:
        members[name.rpartition("/")[0]].append(name)
    if layout := masks_folders(folder, members):
        shared: dict[int, list[tuple[int, str]]] = {PHOTO: [], MASK: [], OTHER: []}  # Keys without that folder.
        for row, name in enumerate(names):
            parent, _, file = name.rpartition("/")
            if parent in layout:
                role, rest = layout[parent]
                roles[row] = role if role != PHOTO else roles[row]
                shared[role].append((row, key_of(f"{rest}/{file}" if rest else file)))
        photo_keys = {key for _, key in shared[PHOTO]}
        for row, key in shared[MASK]:
            match = MASK_NAME.fullmatch(key)
            owners[row] = hash_of(match[1] if match and key not in photo_keys else key)
    return roles, owners
