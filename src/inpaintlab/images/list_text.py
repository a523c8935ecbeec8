"""Reading the file names in a list: one a line, perhaps with a class after it, or in the columns of a table."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.annotations import refuse_annotations
from inpaintlab.images.formats import is_image_name

Exists = Callable[[str], bool]
Row = tuple[str, ...]

SAMPLED_LINES = 50
HEADING = re.compile(r"((file|image|img|photo|picture|mask|name|path|id|val|validation|train|test)s?[ _-]?)+", re.I)
PHOTO_HEADING = re.compile(r"((image|img|photo|picture|file|name|path)s?[ _-]?)+", re.I)
MASK_HEADING = re.compile(r"mask(?!ed)|label|seg|annot|hole", re.I)


def listed_names(path: Path, exists: Exists, masks: bool = False) -> list[tuple[str, str]]:
    """Return the listed photos or masks. Each comes with "" or, in a table of pairs, with the mask's photo."""
    refuse_annotations(path)
    lines = [line for line in map(str.strip, _text(path).splitlines()) if line.strip(',;\t" ')]
    lines = [line for line in lines if line[0] != "#" or exists(_name(line))]
    try:
        rows = _rows(lines, exists)
    except csv.Error as error:
        raise InpaintlabError(f"Cannot read {path} as a table: {error}") from error
    start = _heading_lines(rows[:SAMPLED_LINES], exists)
    wanted, photos = _columns(path, rows[start - 1] if start else (), rows[start:], exists, masks)
    names = [(row[wanted], _cell(row, photos)) for row in rows[start:] if _cell(row, wanted)]
    if not names:
        raise InpaintlabError(f"{path} lists no images")
    return names


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))  # It follows a byte order mark.
    except OSError as error:
        raise InpaintlabError(f"Cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InpaintlabError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _name(text: str) -> str:
    """Strip the quotes, and a class that follows a whole file name."""
    if text[-1:].isdigit():
        name = _without_class(text)
        text = name if is_image_name(name.rstrip("\"'")) else text
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    return text.replace("\\", "/")


def _without_class(line: str) -> str:
    parts = line.rsplit(maxsplit=1)
    return parts[0] if len(parts) == 2 and parts[1].lstrip("-").isdigit() else line


def _cell(row: Row, column: int | None) -> str:
    return row[column] if column is not None and column < len(row) else ""


def _rows(lines: list[str], exists: Exists) -> list[Row]:
    """Split the lines into cells, unless they name files as they stand. So `scan 2` and `a, b.jpg` can be names."""

    def split(text: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[Row]:
        for row in csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict):
            yield tuple(_name(cell.strip()) for cell in row)

    sample = lines[:SAMPLED_LINES]
    if not any(exists(_name(line)) for line in sample):
        for delimiter in "\t;,":
            if any(exists(cell) for row in split(sample, delimiter) for cell in row if cell):
                return list(split(lines, delimiter, strict=True))
        if any(is_image_name(row[0]) and exists(row[0]) for row in split(sample, " ")):
            return list(split(lines, " ", strict=True))
        lines = list(map(_without_class, lines))
    return [(_name(line),) for line in lines]


def _heading_lines(rows: list[Row], exists: Exists) -> int:
    """Count the lines above the first file name. Among names without a suffix, only its words tell a header."""
    first = next((i for i, row in enumerate(rows) if any(is_image_name(c) or (c and exists(c)) for c in row)), 0)
    above = [cell for row in rows[:first] for cell in row]
    if any(re.fullmatch(r"\S+/\S+", cell) for cell in above):  # The path of a missing file.
        return 0
    return first if first and (any(map(is_image_name, rows[first])) or any(map(HEADING.fullmatch, above))) else 0


def _columns(path: Path, header: Row, rows: list[Row], exists: Exists, masks: bool) -> tuple[int, int | None]:
    """Return the column to read and, where that holds the masks of a table of pairs, the column of their photos."""
    width = max(map(len, rows), default=1)
    if width == 1:
        return 0, None
    header = header if len(header) >= len(rows[0]) else ()  # A title, or names that would not line up.
    files = [i for i in range(width) if any(is_image_name(_cell(row, i)) for row in rows)]
    found = [i for i in range(width) if any(_cell(row, i) and exists(row[i]) for row in rows[:SAMPLED_LINES])]
    # A column of numbers or classes may find files by chance, so beside whole file names it needs a heading.
    files = sorted({*files, *(i for i in found if not files or HEADING.fullmatch(_cell(header, i)))})
    of_masks = [i for i in files if MASK_HEADING.search(_cell(header, i))]
    if len(files) == 1 and (masks or not of_masks):
        return files[0], None
    named = [i for i in files if PHOTO_HEADING.fullmatch(_cell(header, i))]
    of_masks = of_masks or [i for i in files if i not in named and "mask" in _cell(rows[0], i).lower()]
    of_photos = named or [i for i in files if i not in of_masks]
    if len(of_photos) != 1 or (masks and len(of_masks) != 1):
        raise InpaintlabError(
            f"{path} does not say which of its columns holds the {'masks of which photos' if masks else 'photos'}. "
            "Put one name on each line, or head the columns `image` and `mask`."
        )
    return (of_masks[0], of_photos[0]) if masks else (of_photos[0], None)
