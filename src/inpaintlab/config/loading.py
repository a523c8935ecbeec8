"""Hydra's config loader, which does once what the cells of a sweep have in common."""

import copy
import pickle
from collections.abc import Sequence
from typing import Any, Self

from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.override_parser.types import Override
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig


class _ReadOnce(ConfigRepository):
    """Composing changes what it loads, so each call gets a copy. Unpickling is cheaper than `deepcopy`."""

    def initialize_sources(self, config_search_path: ConfigSearchPath) -> None:
        super().initialize_sources(config_search_path)
        self._loaded: dict[str, bytes] = {}

    def __deepcopy__(self, memo: Any) -> Self:
        return copy.copy(self)  # Hydra copies it to keep `initialize_sources` from the original.

    def load_config(self, config_path: str) -> ConfigResult | None:
        if config_path not in self._loaded:
            self._loaded[config_path] = pickle.dumps(super().load_config(config_path))
        return pickle.loads(self._loaded[config_path])


class Loader(ConfigLoaderImpl):
    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        self.repository = _ReadOnce(search_path)
        self._composed: dict[tuple[str, ...], bytes] = {}

    def load_cell(self, name: str, overrides: Sequence[Override]) -> DictConfig:
        """As `load_configuration`. Cells with the same choices of groups are composed once, then given their values."""
        values = [override for override in overrides if self._is_plain_value(override)]
        choices = [str(override.input_line) for override in overrides if not self._is_plain_value(override)]
        if any(line.lstrip("+").startswith("hydra.searchpath") for line in choices):  # It may bring other groups.
            return self.load_configuration(name, [str(override.input_line) for override in overrides], RunMode.RUN)
        if (key := (name, *choices)) not in self._composed:
            self._composed[key] = pickle.dumps(self.load_configuration(name, choices, RunMode.RUN))
        config = pickle.loads(self._composed[key])
        self.validate_sweep_overrides_legal(values, RunMode.RUN, from_shell=True)
        self._apply_overrides_to_config(values, config)
        own = [override for override in overrides if not override.is_hydra_override()]
        config.hydra.overrides.task = [override.input_line for override in own]
        config.hydra.job.override_dirname = get_overrides_dirname(own, **config.hydra.job.config.override_dirname)
        return config

    def _is_plain_value(self, override: Override) -> bool:
        is_choice = self.repository.group_exists(override.key_or_group) and not isinstance(override.value(), dict)
        return not (is_choice or override.package is not None or override.is_hydra_override())
