"""The rule for writing: never replace, move or remove a file that we did not write, and never write among inputs.

A file is known for ours by its contents, or by a record of ours that lies beside it. So no list of files is kept,
and what earlier releases wrote counts too.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import abridge

ADDRESS = re.compile(r"[A-Za-z][\w+.-]+://")
LOOKED_AT = 2**16  # Bytes at each end of a file.


def local_path(text: object) -> Path:
    """The text as a path. pathlib would turn an address such as `s3://bucket` into a folder named `s3:`."""
    if ADDRESS.match(str(text)):
        raise InpaintlabError(f"{text} is an address, and only local files and folders are supported. Mount it first.")
    return Path(str(text)).expanduser()


def matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """What exists under `folder` at these relative paths. A part of a path with a backslash is a regular expression."""
    found = []
    for pattern in patterns:
        level = [folder]
        for part in pattern.split("/"):
            if "\\" in part:
                children = (child for parent in level if parent.is_dir() for child in sorted(parent.iterdir()))
                level = [child for child in children if re.fullmatch(part, child.name)]
            else:
                level = [parent / part for parent in level if os.path.lexists(parent / part)]
        found += level
    return found


def holds(path: Path, *signatures: bytes) -> bool:
    """Whether `path` is a file with each of these signatures near its start or its end."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        ends = file.read(LOOKED_AT)
        file.seek(max(0, path.stat().st_size - LOOKED_AT))
        ends += file.read()
    return all(signature in ends for signature in signatures)


def require_replaceable(paths: Iterable[Path], are_ours: bool, output: str = "output") -> None:
    """Raise if something lies at one of the paths that we are about to write, unless it is ours.

    `output` is the name of the setting or option that chose the place.
    """
    foreign = [str(path) for path in paths if os.path.lexists(path) and (path.is_symlink() or not are_ours)]
    if foreign:
        raise InpaintlabError(
            f"{abridge(foreign)} would be replaced, and this command did not write "
            f"{'it' if len(foreign) == 1 else 'them'}. Move that away, or choose another {output}."
        )


def require_apart(folder: Path, subfolders: Iterable[str], inputs: Iterable[Path], output: str = "output") -> None:
    """Raise if `folder` lies among the inputs, or if a subfolder that we write into overlaps with them."""
    written = [(folder / name).resolve() for name in subfolders]
    for source in dict.fromkeys(path.resolve() for path in inputs):
        if folder.resolve().is_relative_to(source):
            raise InpaintlabError(f"{output} lies inside {source}, so its pictures would count as inputs. Move it.")
        for place in written:
            if place.is_relative_to(source) or source.is_relative_to(place):
                raise InpaintlabError(
                    f"{place} would be written to, and {source} is an input. Choose another {output}."
                )
