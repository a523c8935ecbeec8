"""From overrides to plain, resolved settings. Imports no torch, so mistakes show at once."""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from inpaintlab.commands.overrides import is_path, key_of, quote
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import flatten

CONF = Path(str(files("inpaintlab.conf")))
LABELLED_GROUPS = ("model", "size", "recipe", "dataset", "mask", "ablation")
MAY_NAME_A_REPOSITORY = ("checkpoint", "init_from")
DEFAULT_MASKS = "large"

Settings = dict[str, Any]


def search_path(config_dir: Path | None) -> list[str]:
    if config_dir and not config_dir.is_dir():
        raise InpaintlabError(f"--config-dir: {config_dir} is not a folder")
    return [f"hydra.searchpath=[{quote(f'file://{config_dir.resolve()}')}]"] if config_dir else []


@contextmanager
def _own_hydra() -> Iterator[None]:
    """The caller may be a Hydra application itself."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = outer


def compose(name: str, overrides: Sequence[str], config_dir: Path | None = None) -> tuple[Settings, str]:
    """The settings, and the name of the launcher that they choose."""
    with _own_hydra():
        try:
            config = hydra.compose(name, [*search_path(config_dir), *overrides], return_hydra_config=True)
            choices = config.hydra.runtime.choices
            OmegaConf.set_struct(config, False)
            del config["hydra"]
            if "ablation" in choices or "ablation" in config:
                labels = {group: choices.get(group) for group in LABELLED_GROUPS}
                config.labels = labels | {"ablation": _apply_ablation(config, overrides)}
            settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
            _expand_masks(settings, config_dir)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            raise InpaintlabError(_explain(error, name, overrides, config_dir)) from error
    _make_paths_absolute(settings)
    return settings, choices["hydra/launcher"]


def _explain(error: Exception, name: str, overrides: Sequence[str], config_dir: Path | None) -> str:
    text = str(error).partition("Config search path:")[0].strip()
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} is not set. Add {error.full_key}=..."
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        return f"There is no {group} named {choice!r}. Choose from {', '.join(error.options)}."
    if unknown := re.match(r"Could not override '([^']+)'", text):
        groups = [
            override for override in overrides if (CONF / key_of(override)).is_dir() and key_of(override) != unknown[1]
        ]
        known: Any = {}
        with suppress(HydraException):
            known = OmegaConf.to_container(hydra.compose(name, [*search_path(config_dir), *groups]))
        close = difflib.get_close_matches(unknown[1], [key for key, _ in flatten(known)], n=1)
        hint = f"Did you mean {close[0]}?" if close else "--cfg lists the keys that these choices have."
        return f"Unknown key {unknown[1]}. {hint}"
    cause = str(error.__cause__ or "").partition("\n")[0]
    return " ".join([*text.splitlines()[:2], cause]).strip()


def _apply_ablation(config: DictConfig, overrides: Sequence[str]) -> str:
    """An ablation is a patch. Hydra would merge one that is meant for another model without a word."""
    typed = {key_of(override): override.partition("=")[2] for override in overrides}
    name = "+".join(re.findall(r"[\w.-]+", typed.get("ablation", ""))) or "none"
    patch: Any = OmegaConf.to_container(config.pop("ablation", None) or OmegaConf.create())
    absent = object()
    for key, value in flatten(patch):
        current = OmegaConf.select(config, key, default=absent)
        if current is absent:
            raise InpaintlabError(f"ablation={name} does not apply: this model and recipe have no {key}")
        if current == value:
            raise InpaintlabError(f"ablation={name} does not apply: {key} is already {value}")
        if key in typed:
            raise InpaintlabError(f"ablation={name} and the override {key}={typed[key]} both set {key}")
        OmegaConf.update(config, key, value, merge=False)
    return name


def _named_mask(name: object, root: str | None, root_key: str, config_dir: Path | None) -> Settings:
    config = hydra.compose("mask_only", [*search_path(config_dir), f"mask={name}"])
    mask: Any = OmegaConf.to_container(config.mask)
    if mask.get("root") == "???":
        if root is None:
            raise InpaintlabError(f"The {name} masks are read from files. Name their folder with {root_key}=DIR.")
        mask["root"] = root
    _expand_mixture(mask, config_dir)
    return mask


def _expand_mixture(mask: Settings, config_dir: Path | None) -> None:
    if isinstance(mask.get("regimes"), list):
        root, names = mask.pop("root", None), mask["regimes"]
        mask["regimes"] = [_named_mask(name, root, "mask.root", config_dir) for name in names]
        for key in ("hole", "paired", "labels", "pair"):
            if (value := mask.pop(key, None)) is not None:
                if "folder" not in names:
                    raise InpaintlabError(f"mask.{key} is for the regime `folder`, which mask.regimes does not name")
                mask["regimes"][names.index("folder")][key] = value


def _paired_regime(mask: Settings) -> Settings | None:
    return mask if mask.get("paired") else next(filter(None, map(_paired_regime, mask.get("regimes", ()))), None)


def _expand_masks(settings: Settings, config_dir: Path | None) -> None:
    """Mixtures and protocols name their regimes; the resolved settings spell them out."""
    _expand_mixture(settings.get("mask") or {}, config_dir)
    if protocol := settings.get("protocol"):
        root, band = protocol.pop("mask_root"), protocol.pop("band")
        is_default = protocol["masks"] is None
        names = protocol["masks"] if isinstance(protocol["masks"], list) else [protocol["masks"] or DEFAULT_MASKS]
        protocol["masks"] = {
            name: _named_mask(name, root, "protocol.mask_root", config_dir) | ({"band": band} if band else {})
            for name in ([] if settings.get("masks") else names)
        }
        paired = _paired_regime(settings.get("mask") or {})
        if paired and "folder" in protocol["masks"] and not band:
            protocol["own_masks"] = paired | {"root": protocol["masks"]["folder"]["root"]}
        elif is_default and not band:
            protocol["own_masks"] = dict(paired) if paired else "of the run" if settings.get("checkpoint") else None


def _make_paths_absolute(node: Any, prefix: str = "") -> None:
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, value in children:
        if isinstance(value, str) and is_path(f"{prefix}{key}"):
            if not value:
                raise InpaintlabError(f"{prefix}{key} is empty")
            path = Path(value).expanduser()
            if key not in MAY_NAME_A_REPOSITORY or path.parent.exists():
                node[key] = str(path.resolve())
        else:
            _make_paths_absolute(value, f"{prefix}{key}.")
