"""pyproject.toml declares what the code imports, and constraints.txt records versions that it allows."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Used through Hydra's settings or for the files that they ship.
NOT_IMPORTED = {"hydra-joblib-launcher", "torchmetrics"}


def declared(*extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return {canonicalize_name(found.name): found for found in map(Requirement, lines) if found.name != "inpaintlab"}


def imported():
    """Map each third-party module that src/ imports to the distributions that provide it."""
    modules = set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    providers, found = packages_distributions(), {}
    for module in modules:
        package, *inner = module.split(".")
        if package == "hydra_plugins":  # A namespace that all of Hydra's plug-ins share.
            found[module] = {canonicalize_name(inner[0])}
        elif package not in (*sys.stdlib_module_names, "inpaintlab"):
            found[module] = set(map(canonicalize_name, providers.get(package, [package])))
    return found


def test_each_import_is_declared():
    known = declared(*PROJECT["optional-dependencies"].keys() - {"dev"})
    assert not [module for module, providers in imported().items() if not providers & known.keys()]


def test_each_dependency_is_used():
    assert declared().keys() - set().union(*imported().values()) <= NOT_IMPORTED


def test_the_constraints_hold_an_allowed_version_of_each_dependency():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    pattern = re.compile(r"([\w.-]+)[=<]=([\w.]+)")  # No address, and no local version such as +cpu.
    assert not [line for line in lines if not pattern.fullmatch(line)]
    tested = {canonicalize_name(name): version for name, version in (pattern.match(line).groups() for line in lines)}
    for name, requirement in declared(*PROJECT["optional-dependencies"]).items():
        assert name in tested and tested[name] in requirement.specifier, requirement
