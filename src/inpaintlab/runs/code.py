"""A run's code: the source of its plug-ins, read without importing them, and running from a copy of that source."""

import ast
import importlib.abc
import importlib.machinery
import importlib.util
import linecache
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from inpaintlab.components import BUILT_IN
from inpaintlab.runs.syntax import Module, reachable_syntax
from inpaintlab.storage.atomic import write_bytes
from inpaintlab.storage.records import digest

# An upgrade of these is recorded in provenance.json, and makes no other run.
LIBRARIES = {"inpaintlab", "torch", "torchvision", "torchmetrics", "lightning", "kornia", "albumentations"}


class Source(NamedTuple):
    """One module of a plug-in, as it was when its job was planned."""

    path: Path
    content: bytes

    @property
    def is_package(self) -> bool:
        return self.path.stem == "__init__"


Sources = dict[str, Source]  # By the module's name.


class CodeReader:
    """Reads plug-ins for one command. Each file is read once, so all cells of a sweep get the same code."""

    def __init__(self, loaded: Mapping[str, Source] | None = None) -> None:
        """`loaded` stands in for the files of modules that this process has imported before."""
        self._sources: dict[str, Source | None] = dict(loaded or {})
        self._fingerprints: dict[str, str] = {}

    def fingerprint(self, targets: Iterable[str]) -> str:
        """A digest of the code behind some targets: the syntax that plug-ins reach, and our components' versions."""
        return digest(sorted(map(self._fingerprint, targets)))

    def sources(self, targets: Iterable[str]) -> Sources:
        """The modules of the user's own that importing these targets would run. Installed packages are left out."""
        found: Sources = {}
        pending = [target.rpartition(".")[0] for target in targets]
        while pending:
            name = pending.pop()
            if name and name not in found and _is_users(name):
                pending.append(name.rpartition(".")[0])
                if source := self._source(name):
                    found[name] = source
                    pending += _parse(name, source).imported_modules
        return dict(sorted(found.items()))

    def _fingerprint(self, target: str) -> str:
        def module(name: str) -> Module | None:
            is_followed = _is_users(name) or _package(name) == _package(target) not in LIBRARIES
            return _parse(name, source) if is_followed and (source := self._source(name)) else None

        if target not in self._fingerprints:
            syntax, names = reachable_syntax(target, module)
            versions = {name: BUILT_IN[name].version for name in names if name in BUILT_IN}
            self._fingerprints[target] = digest([target, syntax, versions])
        return self._fingerprints[target]

    def _source(self, name: str) -> Source | None:
        if name not in self._sources:
            path = None if _package(name) in sys.stdlib_module_names else module_file(name)
            self._sources[name] = Source(path, path.read_bytes()) if path else None
        return self._sources[name]


def module_file(name: str) -> Path | None:
    """The Python file of a module, found without importing its package."""
    package, *inner = name.split(".")
    if (spec := _find(package)) is None:
        return None
    files = [Path(spec.origin)] if spec.origin and not inner else []
    for folder in (spec.submodule_search_locations or ()) if inner else ():
        files += [Path(folder, *inner, "__init__.py"), Path(folder, *inner[:-1], f"{inner[-1]}.py")]
    return next((path.absolute() for path in files if path.suffix == ".py" and path.is_file()), None)


def is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts))


def _package(name: str) -> str:
    return name.partition(".")[0]


def _find(package: str) -> importlib.machinery.ModuleSpec | None:
    try:
        return importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None


def _is_users(name: str) -> bool:
    if (package := _package(name)) in LIBRARIES or package in sys.stdlib_module_names:
        return False
    spec = _find(package)
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    return bool(place) and not is_installed(Path(str(place)))


@lru_cache(maxsize=4096)
def _parse(name: str, source: Source) -> Module:
    try:
        tree = ast.parse(source.content)
    except (SyntaxError, ValueError):  # Importing it will say what is wrong.
        tree = ast.Module([], [])
    return Module(name, source.is_package, tree)


def write_copy(sources: Sources, folder: Path) -> None:
    """Write the modules into a folder from which Python can import them."""
    for name, source in sources.items():
        inner = [*name.split("."), "__init__"] if source.is_package else name.split(".")
        write_bytes(folder.joinpath(*inner).with_suffix(".py"), source.content)


class _CopyImporter(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """Imports modules from their copies. Each keeps its own `__file__`, so it still finds the files beside it."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:  # type: ignore[override]
        source = self.sources.get(name)
        return importlib.util.spec_from_file_location(name, source.path, loader=self) if source else None

    def get_filename(self, name: str) -> str:
        return str(self.sources[name].path)

    def get_data(self, path: str) -> bytes:
        copies = (source.content for source in self.sources.values() if str(source.path) == path)
        return next(copies, None) or Path(path).read_bytes()

    def get_code(self, name: str) -> CodeType:
        path, content = self.get_filename(name), self.sources[name].content
        lines = importlib.util.decode_source(content).splitlines(keepends=True)
        linecache.cache[path] = len(content), None, lines, path  # Tracebacks show the lines that ran.
        return compile(content, path, "exec", dont_inherit=True)


@contextmanager
def importing_from(sources: Sources) -> Iterator[None]:
    """Within the block, these modules are imported as they were copied, whatever has become of their files."""
    importer = _CopyImporter(sources)
    sys.meta_path.insert(0, importer)
    try:
        yield
    finally:
        sys.meta_path.remove(importer)


def loaded_copies() -> Sources:
    """The modules that an earlier job has imported into this process, and that have not been reloaded since."""
    specs = (getattr(module, "__dict__", {}).get("__spec__") for module in list(sys.modules.values()))
    return {
        spec.name: spec.loader.sources[spec.name] for spec in specs if spec and isinstance(spec.loader, _CopyImporter)
    }
