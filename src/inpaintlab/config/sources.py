"""The source code behind a run's parts, found without importing it."""

import ast
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from inpaintlab.config.settings import code_parts, targets_of
from inpaintlab.storage.records import digest

PRETRAINED_BYTES = 2**20  # Enough of a file of weights to tell it from another.


def source_digests(settings: Mapping[str, Any]) -> dict[str, str]:
    """For each part. While its digest stays the same, there is no need to try whether it behaves as before."""
    digests = {}
    for key, part in code_parts(settings).items():
        modules = {name: text for target in targets_of(part) for name, text in _reachable(target).items()}
        network = str(part.get("network") or settings["vgg"]).removesuffix("_dilated")
        weights = settings["pretrained"].get(network) if key.startswith("losses.") or "pretrained" in part else None
        if weights and Path(weights).is_file():
            with Path(weights).open("rb") as file:
                modules["pretrained"] = digest(file.read(PRETRAINED_BYTES))
        digests[key] = digest(modules)
    return digests


def module_file(name: str) -> Path | None:
    package, *inner = name.split(".")
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    files = [Path(spec.origin)] if spec.origin and not inner else []
    for folder in (spec.submodule_search_locations or ()) if inner else ():
        files += [Path(folder, *inner, "__init__.py"), Path(folder, *inner[:-1], f"{inner[-1]}.py")]
    return next((path for path in files if path.suffix == ".py" and path.is_file()), None)


def _reachable(target: str) -> dict[str, str]:
    """The target's module and what that imports from its own package, from inpaintlab or from the user's folders."""
    own = {target.partition(".")[0], "inpaintlab"} - {"torch"}
    found: dict[str, str] = {}
    pending, seen = [target.rpartition(".")[0]], set()
    while pending:
        name = pending.pop()
        package = name.partition(".")[0]
        if name in seen or package in sys.stdlib_module_names or not (package in own or _is_users(package)):
            continue
        seen.add(name)
        if path := module_file(name):
            found[name], imported = _parse(path.read_bytes(), name if path.stem == "__init__" else _parent(name))
            pending += imported
    return found


def _is_users(package: str) -> bool:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return False
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    return bool(place) and not {"site-packages", "dist-packages"} & set(Path(str(place)).parts)


def _parent(name: str) -> str:
    return name.rpartition(".")[0]


@lru_cache(maxsize=4096)
def _parse(source: bytes, package: str) -> tuple[str, tuple[str, ...]]:
    """A digest that comments, docstrings and layout do not change, and the names that may be imported modules."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return digest(source), ()
    imported: list[str] = []
    for node in ast.walk(tree):
        imported += _imports(node, package)
        if isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return digest(ast.dump(tree)), tuple(imported)


def _imports(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = package.rsplit(".", node.level - 1)[0] if node.level else None
        module = ".".join(filter(None, [base, node.module]))
        yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
