"""The file names in a list's text: one a line, perhaps with a class after it, or a column of a table."""

import codecs
import csv
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.formats import is_image_name

Reading = Callable[[Iterable[str]], Iterator[str]]

SAMPLED_LINES = 50
HEADING = re.compile(r"((file|image|img|photo|picture|mask|name|path|id|val|validation|train|test)s?[ _-]?)+", re.I)


def listed_names(path: Path, exists: Callable[[str], bool], masks: bool = False) -> list[str]:
    """Names with forward slashes. A list is read in the way that finds most of its first files.

    So `scan 2` is a name where that image exists, and a comma separates columns only where it is in no name.
    """
    lines = [line for line in map(str.strip, _text(path).splitlines()) if line.strip(',;\t"')]
    lines = [line for line in lines if line[0] != "#" or exists(_name(line))]
    sample = lines[:SAMPLED_LINES]

    def merit(reading: Reading) -> tuple[int, int, bool]:
        names = list(reading(sample))
        found = [name for name in names if name and exists(name)]
        is_of_masks = "mask" in "".join(names[:2]).lower()
        # A column of row numbers may find files too. Where nothing is found, the message should quote file names.
        return sum(map(is_image_name, found or names)) + len(found), len(found), is_of_masks == masks

    try:
        names = list(filter(None, max(_readings(sample), key=merit)(lines)))
    except csv.Error as error:
        raise InpaintlabError(f"Cannot read {path} as a table: {error}") from error
    names = names[_heading_lines(names[:SAMPLED_LINES], exists) :]
    if not names:
        raise InpaintlabError(f"{path} lists no images")
    return names


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
        return content.decode("utf-16" if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except OSError as error:
        raise InpaintlabError(f"Cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InpaintlabError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _name(text: str) -> str:
    """Without quotes, and without a class that follows a whole file name."""
    if text[-1:].isdigit():
        name = _without_class(text)
        text = name if is_image_name(name.rstrip("\"'")) else text
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    return text.replace("\\", "/")


def _without_class(line: str) -> str:
    parts = line.rsplit(maxsplit=1)
    return parts[0] if len(parts) == 2 and parts[1].lstrip("-").isdigit() else line


def _readings(sample: list[str]) -> Iterator[Reading]:
    """The plainest first, as it wins a tie."""
    yield lambda lines: map(_name, lines)
    if all(_without_class(line) != line for line in sample):
        yield lambda lines: (_name(_without_class(line)) for line in lines)
    for delimiter in ",;\t ":
        for column in range(max(map(len, csv.reader(sample, delimiter=delimiter)), default=0)):
            if delimiter != " " or all(any(map(is_image_name, line.split()[column:][:1])) for line in sample[1:]):
                yield _column(delimiter, column)


def _column(delimiter: str, column: int) -> Reading:
    def read(lines: Iterable[str]) -> Iterator[str]:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            yield _name(row[min(column, len(row) - 1)].strip())

    return read


def _heading_lines(names: list[str], exists: Callable[[str], bool]) -> int:
    """A header stands above the first file name. Among names without a suffix, only its words tell it."""
    first = next((index for index, name in enumerate(names) if is_image_name(name) or exists(name)), 0)
    return first if first and (is_image_name(names[first]) or HEADING.fullmatch(names[first - 1])) else 0
