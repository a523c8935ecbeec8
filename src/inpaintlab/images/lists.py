"""Finding the files that a list names: among a folder's images, or wherever its paths lead."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path

import pyarrow as pa

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.formats import is_image_name
from inpaintlab.images.index import Found, key_of, settled_stamp, stored_index
from inpaintlab.images.list_text import listed_names
from inpaintlab.storage.records import abridge, digest

SEVERAL_COLUMNS = re.compile(r'[\t,;"]|\.\w+ ')


def _split(name: str) -> tuple[str, str]:
    """A listed name's folder, with its last slash, and its file's name without a suffix."""
    start = name.rfind("/") + 1
    return name[:start], key_of(name[start:] if is_image_name(name) else f"{name[start:]}.")


def _bases(path: Path) -> list[Path]:
    """What a relative path may start from. Lists often have a folder of their own beside the images."""
    folder = path.absolute().parent
    return [folder, Path.cwd(), folder.parent]


def rows_in_list(path: Path, folder: Path, names: list[str]) -> list[int]:
    """Where the images that a list names stand in `names`, which are relative to `folder`."""
    images = _Images(folder, names, path)
    rows: list[int] = []
    missing = []
    for name, _ in listed_names(path, lambda name: bool(images.matches(name))):
        matches = images.matches(name)
        if not matches:
            missing.append(name)
        elif len(matches) > 1:
            meant = abridge([names[match[0]] for match in matches])
            raise InpaintlabError(f"{path} lists {name}, which could be any of {meant}. Give its folder too.")
        else:
            rows += matches[0]
    if missing:
        raise InpaintlabError(f"{path} lists {len(missing):,} images that are not in {folder}: {abridge(missing)}")
    return rows


class _Images:
    """A folder's images, looked up by paths that may start above, at or below that folder."""

    def __init__(self, folder: Path, names: list[str], source: Path) -> None:
        self.folder = folder.resolve()
        self.bases = [*_bases(source), folder.absolute().parent]
        self.rows: dict[str, dict[str, tuple[int, ...]]] = defaultdict(dict)  # By subfolder, then by stem.
        for row, name in enumerate(names):
            parent, stem = _split(name)
            stems = self.rows[unicodedata.normalize("NFC", parent)]
            stems[stem] = (*stems.get(stem, ()), row)
        self.subfolders = cache(self._subfolders)

    def matches(self, name: str) -> list[tuple[int, ...]]:
        """For each subfolder that fits best, the rows of the files with that name, in any format."""
        parent, stem = _split(name)
        for equals in self.subfolders(parent):
            if found := [stems[stem] for stems in equals if stem in stems]:
                return found
        return self.by_stem.get(stem, []) if parent in ("", "/", "./") else []

    @cached_property
    def by_stem(self) -> dict[str, list[tuple[int, ...]]]:
        """Places365 lists its validation images by name alone, and many keep them sorted into classes."""
        by_stem = defaultdict(list)
        for stems in self.rows.values():
            for stem, rows in stems.items():
                by_stem[stem].append(rows)
        return by_stem

    @cached_property
    def by_ending(self) -> dict[str, list[str]]:
        by_ending = defaultdict(list)
        for parent in self.rows:
            parts = parent.split("/")
            for start in range(1, len(parts) - 1):
                by_ending["/".join(parts[start:])].append(parent)
        return by_ending

    def _subfolders(self, parent: str) -> list[list[dict[str, tuple[int, ...]]]]:
        """The subfolders that a listed folder may mean, in groups from the best fit to the worst."""
        parts = [part for part in unicodedata.normalize("NFC", parent).split("/") if part not in ("", ".")]
        groups = [[_joined(parts)]]
        real = [(base / parent).resolve() for base in self.bases if parts and os.path.isdir(base / parent)]  # noqa: PTH112
        groups += [self.by_real_path.get(path, []) for path in real]
        groups.append(self.by_ending.get(_joined(parts), []))
        if len(parts) > 2 and len(parts[0]) == 1:  # Places365's /b/bakery/shop is bakery-shop in its easy layout.
            easy = "-".join(parts[1:]) + "/"
            groups += [[easy], self.by_ending.get(easy, [])]
        found = [equals for group in groups if (equals := [self.rows[name] for name in group if name in self.rows])]
        if found or real or SEVERAL_COLUMNS.search(parent):  # A path that leads elsewhere means other files.
            return found
        endings = (_joined(parts[start:]) for start in range(1, len(parts) + 1))  # A path of another machine.
        return [[self.rows[ending]] for ending in endings if ending in self.rows][:1]

    @cached_property
    def by_real_path(self) -> dict[Path, list[str]]:
        return {(self.folder / parent).resolve(): [parent] for parent in self.rows}


def _joined(parts: list[str]) -> str:
    return "".join(f"{part}/" for part in parts)


def index_of_list(path: Path, masks: bool) -> pa.RecordBatch:
    """An index like a folder's, with names relative to the deepest folder that holds all the files."""
    identity = [digest(path.read_bytes()), *map(str, _bases(path)), str(masks)]
    return stored_index(identity, path.parent, Path(), lambda: _find_on_disk(path, masks))


def _find_on_disk(path: Path, masks: bool) -> Found:
    stamps: dict[str, list[int]] = {}

    @cache
    def contents(folder: str) -> set[str]:
        """One listing of each folder costs a network disk far less than one question for each file."""
        if not os.path.isdir(folder):  # noqa: PTH112
            return set()
        stamps[folder] = settled_stamp(Path(folder))
        return set(os.listdir(folder))  # noqa: PTH208

    @cache
    def by_stem(folder: str) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in filter(is_image_name, contents(folder)):
            names[key_of(name)].append(name)
        return names

    @cache
    def folders(parent: str) -> list[str]:
        starts = dict.fromkeys(base / start for start in (parent, parent.lstrip("/")) for base in _bases(path))
        return [folder for folder in map(_tidy, starts) if contents(folder)]

    def files(name: str) -> list[str]:
        start = name.rfind("/") + 1
        file = name[start:]
        for folder in folders(name[:start]):
            if file in contents(folder) and is_image_name(file):
                return [folder + file]
            if found := by_stem(folder).get(_split(file)[1]):
                return [folder + other for other in found]
        return []

    paths: list[str] = []
    missing, pairs = [], set()
    for name, photo in listed_names(path, lambda name: bool(files(name)), masks):
        paths += (found := files(name))
        missing += [each for each in (name, photo) if each and not files(each)]
        pairs |= {(os.path.realpath(owner), mask) for owner in (files(photo) if photo else ()) for mask in found}
    if missing:
        raise InpaintlabError(
            f"{path} lists {len(missing):,} images that do not exist: {abridge(missing)}. A relative path starts "
            "from the list's folder, the working folder or the folder above the list's."
        )
    names = list(dict.fromkeys(sorted(paths)))
    root = os.path.commonprefix([names[0], names[-1]]).rpartition("/")[0] + "/"  # noqa: RUF071
    stated = [(photo, mask[len(root) :]) for photo, mask in sorted(pairs)]
    return Found(Path(root), [name[len(root) :] for name in names], stamps, {}, stated)


def _tidy(folder: Path) -> str:
    """With a last slash. Links stay, so that the names do not depend on where a part of a dataset is stored."""
    return (folder.resolve() if ".." in folder.parts else folder).as_posix().rstrip("/") + "/"
