"""What `prepare` made of each source image, so that running it again does only what has changed."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from inpaintlab.data.splits import PREPARED
from inpaintlab.images.contents import UNREADABLE, Digests
from inpaintlab.images.listing import Listing
from inpaintlab.storage.atomic import replacing

LOG = ".prepared-files"


class Entry(NamedTuple):
    target: str  # Relative to the output.
    source: str  # A digest of the source's bytes, followed by that of its own source if it was prepared too.
    pixels: list[str]  # Digests of the resized photo, by which duplicates are known.


def read_log(output: Path) -> dict[str, Entry]:
    """Of two lines for one file, the later holds."""
    return {entry.target: entry for entry in _entries(output)}


def _entries(output: Path) -> Iterator[Entry]:
    with suppress(FileNotFoundError), (output / LOG).open("rb") as lines:
        for line in lines:
            with suppress(ValueError, TypeError):  # A line that a kill cut short
                yield Entry(*json.loads(line))


def prepared_root(folder: Path) -> Path | None:
    """Return the output of `prepare` that a folder is, or lies in."""
    return next((place for place in (folder, *folder.parents) if (place / PREPARED).is_file()), None)


def origins(images: Listing) -> Digests | None:
    """Return the digest of the file from which `prepare` made each image, or None if it did not make them."""
    folder = images.folder.resolve()
    if images.own_digests() is not None or not (root := prepared_root(folder)):
        return None
    prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
    rows = {prefix + name: row for row, name in enumerate(images.names())}
    digests = np.full(len(images), UNREADABLE, np.uint64)
    for entry in _entries(root):
        if entry.target in rows:
            digests[rows[entry.target]] = int(entry.source[-16:], 16)
    return digests


@contextmanager
def appending(output: Path) -> Iterator[IO[str]]:
    with (output / LOG).open("a", buffering=1) as file:
        file.write("\n")
        yield file


def line_of(entry: Entry) -> str:
    return json.dumps(entry) + "\n"


def write_log(output: Path, entries: Iterable[Entry]) -> None:
    with replacing(output / LOG) as partial, partial.open("w") as file:
        file.writelines(map(line_of, sorted(entries)))
