"""What `prepare` made of each source image, so that running it again does only what has changed."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from inpaintlab.storage.atomic import replacing

LOG = ".prepared-files"


class Entry(NamedTuple):
    target: str  # Relative to the output.
    source: str  # A digest of the source's bytes.
    pixels: list[str]  # Digests of the resized photo, by which duplicates are known.


def read_log(output: Path) -> dict[str, Entry]:
    """Of two lines for one file, the later holds."""
    entries = {}
    with suppress(FileNotFoundError), (output / LOG).open("rb") as lines:
        for line in lines:
            with suppress(ValueError, TypeError):  # A line that a kill cut short
                entry = Entry(*json.loads(line))
                entries[entry.target] = entry
    return entries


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
