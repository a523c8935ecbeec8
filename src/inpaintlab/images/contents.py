"""What each file holds, as a digest of its bytes. Digests are kept beside the index, so a file is read once."""

import hashlib
import os
import time
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from joblib import Parallel, delayed
from numpy.typing import NDArray

from inpaintlab import progress
from inpaintlab.images.copies import cache_file
from inpaintlab.images.listing import Listing
from inpaintlab.images.stamps import is_stamped
from inpaintlab.storage.atomic import replacing
from inpaintlab.storage.records import digest

Digests = NDArray[np.uint64]

UNREADABLE, EMPTY = 0, 1  # In place of a digest. Such a file is nobody's duplicate.
CHECKED_AT_ONCE = 50_000  # Asking for the times of more files than this would hold up a start.
SPOT_CHECKS = 2_000
CHUNK, SAVED_EVERY, READERS = 500, 200_000, 4
CONTENTS = np.dtype([("digest", np.uint64), ("is_result", bool)])

_of_listing: dict[int, NDArray] = {}  # A listing stands for one look at its folder, and so do its digests.


@dataclass
class _Cache:
    """One entry for each row of a folder's index. A stamp of 0 means that the file must be read."""

    index_id: NDArray
    keys: NDArray[np.uint64]
    stamps: NDArray[np.int64]
    contents: NDArray
    checked: NDArray[np.bool_]  # Since the index was last rebuilt.


def file_digests(images: Listing, thorough: bool = False) -> Digests:
    """A digest for each image. A file is read again if its size or its times have changed.

    Files that are added, removed or renamed into place change their folder, which is always noticed. In a listing of
    more than CHECKED_AT_ONCE, only `thorough` is sure to notice a file that was rewritten in place.
    """
    if (own := images.own_digests()) is not None:
        return own
    return np.ascontiguousarray(_contents(images, thorough)["digest"])


def without_results(images: Listing) -> Listing:
    """Leave out the results of `predict` that lie among a folder's photos. A folder of results alone is meant."""
    if images.list_file:
        return images
    is_result = _contents(images, thorough=False)["is_result"]
    return images if is_result.all() else images.without(is_result, "results of `predict`")


def _contents(images: Listing, thorough: bool) -> NDArray:
    if thorough or id(images) not in _of_listing:
        _of_listing[id(images)] = _look_up(images, thorough)
        weakref.finalize(images, _of_listing.pop, id(images), None)
    return _of_listing[id(images)]


def _look_up(images: Listing, thorough: bool) -> NDArray:
    source = (images.list_file or images.folder).resolve()
    path = cache_file(images.folder, f"{digest(os.fsencode(source))}-contents-v2.npz")
    cache, suspects = _load(path, images), images
    if not thorough and len(images) > CHECKED_AT_ONCE:
        chosen = ~cache.checked[images.rows]
        chosen[:: len(images) // SPOT_CHECKS] = True
        suspects = images.select(chosen)
    stamps = _stamps(suspects)
    is_stale = (stamps != cache.stamps[suspects.rows]) | (stamps == 0)
    if is_stale.any() or not cache.checked[suspects.rows].all():
        if len(suspects) < len(images) and (is_stale & cache.checked[suspects.rows] & (stamps != 0)).any():
            return _look_up(images, thorough=True)  # Where a spot check fails, more will have changed.
        with FileLock(path.with_suffix(".lock")):
            cache = _load(path, images)  # Another process may have done the work meanwhile.
            _update(cache, path, suspects, stamps)
    return cache.contents[images.rows]


def contents_id(images: Listing, thorough: bool = False) -> str:
    """Of the images' names and bytes, wherever their folder lies. Names and stated pairs decide order and masks."""
    pairs = ((Path(photo).stem, mask) for photo, mask in images.stated_pairs())
    crossed = "".join(sorted(f"{photo}:{mask}\n" for photo, mask in pairs if not Path(mask).name.startswith(photo)))
    return digest(images.hashes().tobytes() + file_digests(images, thorough).tobytes() + os.fsencode(crossed))


def digest_of(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def among(digests: Digests, others: Digests) -> NDArray[np.bool_]:
    """Which of `digests` are in `others`."""
    if not len(others):
        return np.zeros(len(digests), bool)
    ordered = np.sort(others)
    found = ordered[ordered.searchsorted(digests).clip(max=len(ordered) - 1)]
    return (found == digests) & (digests > EMPTY)


def _load(path: Path, images: Listing) -> _Cache:
    rows = len(images.table)
    keys = np.frombuffer(images.table["hash"].buffers()[1], np.uint64, rows)
    index_id = np.array([rows, zlib.crc32(images.table["name"].buffers()[2])])
    fresh = _Cache(index_id, keys, np.zeros(rows, np.int64), np.zeros(rows, CONTENTS), np.zeros(rows, bool))
    try:
        with np.load(path) as arrays:
            stored = _Cache(**arrays)
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile):
        return fresh  # Absent or damaged: the files are read again.
    if np.array_equal(stored.index_id, index_id):
        return stored
    order = np.argsort(stored.keys)
    # A new name takes a neighbour's entry, whose stamp will not fit it.
    earlier = order[stored.keys[order].searchsorted(keys).clip(max=len(order) - 1)]
    fresh.stamps, fresh.contents = stored.stamps[earlier], stored.contents[earlier]
    return fresh


def _update(cache: _Cache, path: Path, images: Listing, stamps: NDArray[np.int64]) -> None:
    stale = np.flatnonzero((stamps != cache.stamps[images.rows]) | (stamps == 0))
    cache.checked[images.rows] = True
    cache.checked[images.rows[stale]] = False
    chunks = [stale[start : start + CHUNK] for start in range(0, len(stale), CHUNK)]
    jobs = (delayed(_read)(images.select(chunk)) for chunk in chunks)
    results = Parallel(min(READERS, len(chunks) or 1), prefer="threads", return_as="generator")(jobs)
    with progress.bar(None, "indexing contents", len(stale), unit="file") as bar:
        for number, (chunk, contents) in enumerate(zip(chunks, results, strict=True), start=1):
            rows, digests = images.rows[chunk], contents["digest"]
            cache.contents[rows], cache.checked[rows] = contents, digests != UNREADABLE
            cache.stamps[rows] = np.where(digests == UNREADABLE, 0, stamps[chunk])
            bar.update(len(chunk))
            if number * CHUNK % SAVED_EVERY == 0:  # A job that is stopped now keeps what it has read.
                _save(cache, path)
    _save(cache, path)


def _save(cache: _Cache, path: Path) -> None:
    with replacing(path, durable=False) as partial, partial.open("wb") as file:
        np.savez(file, **vars(cache))


def _paths(images: Listing) -> Iterator[str]:
    """As text, since pathlib would take longer than the system calls."""
    folder = f"{images.folder}/"
    for start in range(0, len(images), CHECKED_AT_ONCE):
        chunk = images.select(np.arange(start, min(len(images), start + CHECKED_AT_ONCE)))
        yield from (name if name.startswith("/") else folder + name for name in chunk.names())


def _stamps(images: Listing) -> NDArray[np.int64]:
    """ctime is in it because tar and rsync set mtime back."""
    now = time.time_ns()

    def stamp(path: str, key: int) -> int:
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            return 0
        # Within the file system's clock tick, another change would leave the times as they are.
        tick = 10**9 if status.st_ctime_ns % 10**9 == 0 else 2 * 10**7
        if abs(now - status.st_ctime_ns) < tick:
            return 0
        return hash((key, status.st_size, status.st_mtime_ns, status.st_ctime_ns))

    return np.fromiter(map(stamp, _paths(images), map(int, images.hashes())), np.int64, len(images))


def _read(images: Listing) -> NDArray:
    contents = np.zeros(len(images), CONTENTS)  # Unreadable, until read.
    for row, path in enumerate(_paths(images)):
        try:
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                content = file.read()
        except OSError:
            continue
        contents[row] = digest_of(content) if content else EMPTY, is_stamped(content)
    return contents
