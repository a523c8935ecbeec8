"""Hydra, over inpaintlab's config files and the user's. Imports no torch, so mistakes show at once."""

import difflib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.default_element import ResultDefault
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from inpaintlab.config.files import ConfigFiles
from inpaintlab.config.loading import Loader
from inpaintlab.config.overrides import Overrides, is_hydras, key_of, parse
from inpaintlab.config.trainer_options import REFUSED
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import flatten

CONF = Path(str(files("inpaintlab.conf")))


@contextmanager
def own_hydra_state() -> Iterator[None]:
    """Hydra keeps these globally, and the caller may be a Hydra application itself."""
    outer = version.getbase(), HydraConfig.instance().cfg, JobRuntime().get("name")
    version.setbase("1.3")
    try:
        yield
    finally:
        version.VersionBase.instance().version_base = outer[0]
        HydraConfig.instance().cfg = outer[1]
        JobRuntime().conf.name = outer[2]


def resolve_hydra_against(config: DictConfig) -> None:
    """For `${hydra:...}`, inside `own_hydra_state`. Hydra's `set_config` would copy the whole node for each cell."""
    HydraConfig.instance().cfg = config  # type: ignore[assignment]


class Composer:
    """Composes the primary config `name`. `config_dir` adds the user's own groups and options."""

    def __init__(self, name: str, config_dir: str | Path | None = None) -> None:
        setup_globals()
        Plugins.instance().register(ConfigFiles)
        search_path = create_config_search_path(f"{ConfigFiles.scheme()}://{CONF}")
        if config_dir:
            if not Path(config_dir).is_dir():
                raise InpaintlabError(f"--config-dir: {config_dir} is not a folder")
            own = f"{ConfigFiles.scheme()}://{Path(config_dir).resolve()}"
            search_path.prepend("command-line", own, SearchPathQuery(provider="schema"))
        self.name, self.config_dir = name, config_dir
        self.loader = Loader(search_path)
        self.resolved_once: dict[str, Any] = {}  # OmegaConf's cache, so that `${now:...}` is one time for all cells.
        self._masks: dict[str, Any] = {}

    def hydra(self) -> Hydra:
        return Hydra(self.name, self.loader)

    def compose(self, overrides: Overrides) -> DictConfig:
        """The config of one cell, with its `hydra` node."""
        with self.explaining(overrides):
            return self.loader.load_cell(self.name, list(map(parse, overrides)))

    def outline(self, overrides: Overrides) -> DictConfig:
        """The config that the cells of a sweep share. Overrides that fit only under a swept choice are left out."""
        fixed = overrides.fixed()
        choices = fixed.where(lambda key: self.is_group(key) or is_hydras(key))
        top_level = fixed.where(lambda key: key in choices or "." not in key)
        for kept in (fixed, top_level):
            if kept != choices:
                with suppress(InpaintlabError):
                    return self.compose(kept)
        return self.compose(choices)

    def is_group(self, key: str) -> bool:
        return self.loader.repository.group_exists(key.partition("@")[0])

    def mask(self, name: str) -> dict[str, Any]:
        if name not in self._masks:
            self._masks[name] = self.loader.load_configuration("mask_only", [f"mask={name}"], RunMode.RUN).mask
        mask: Any = OmegaConf.to_container(self._masks[name])
        return mask

    def defaults(self, overrides: Overrides) -> list[ResultDefault]:
        return self.loader.compute_defaults_list(self.name, list(overrides), RunMode.RUN).defaults

    def chosen_keys(self, overrides: Overrides) -> set[str]:
        """The keys that an override or a file sets, as opposed to the defaults of Hydra and its plug-ins."""
        keys = set(overrides.keys)
        for default in self.defaults(overrides):
            loaded = self.loader.repository.load_config(str(default.config_path))
            if loaded and not loaded.is_schema_source and isinstance(loaded.config, DictConfig):
                content: Any = OmegaConf.to_container(loaded.config)
                keys |= {key for key, _ in flatten(content, f"{default.package}." if default.package else "")}
        return keys

    @contextmanager
    def explaining(self, overrides: Overrides) -> Iterator[None]:
        """Turns Hydra's and OmegaConf's errors into one line."""
        try:
            with own_hydra_state():
                yield
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            raise InpaintlabError(self._explain(error, overrides)) from error

    def _explain(self, error: Exception, overrides: Overrides) -> str:
        text = str(error).partition("Config search path:")[0].strip()
        if isinstance(error, MissingMandatoryValue):
            return f"{error.full_key} is not set. Add {error.full_key}=..."
        if isinstance(error, MissingConfigException):
            group, _, choice = str(error.missing_cfg_file).rpartition("/")
            if (group, choice) == ("hydra/sweeper", "optuna"):
                return "hydra/sweeper=optuna needs an extra: pip install 'inpaintlab[optuna]'"
            if error.options:
                return f"There is no {group} named {choice!r}. Choose from {', '.join(error.options)}."
        if unknown := re.match(r"Could not override '([^']+)'", text):
            return self._explain_unknown(unknown[1], overrides)
        cause = str(error.__cause__ or "").partition("\n")[0]
        return " ".join([*text.splitlines()[:2], cause]).strip()

    def _explain_unknown(self, key: str, overrides: Overrides) -> str:
        group, _, option = key.partition(".")
        if group == "trainer" and option in REFUSED:
            return f"{key} is refused: {REFUSED[option]}."
        groups = [line for line in overrides if self.is_group(key_of(line)) and key_of(line) != key]
        known: Any = {}
        with own_hydra_state(), suppress(HydraException):
            known = OmegaConf.to_container(self.loader.load_configuration(self.name, groups, RunMode.RUN))
        names = [name for name, _ in flatten(known) if is_hydras(name) == is_hydras(key)]
        close = difflib.get_close_matches(key, names, n=1)
        hint = f"Did you mean {close[0]}?" if close else "--cfg lists the keys that these choices have."
        can_be_added = option and isinstance(known.get(group), dict)
        return f"Unknown key {key}. {hint}" + (f" To add it, write +{key}=..." if can_be_added else "")
