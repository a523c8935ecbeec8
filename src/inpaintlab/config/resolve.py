"""From a composed config to plain settings: the ablation applied, masks spelled out and paths absolute."""

import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from inpaintlab.components import PUBLISHED, TORCH_DATASETS, Component, components_in, path_arguments, takes, target_of
from inpaintlab.config.composer import Composer, resolve_hydra_against
from inpaintlab.config.fields import Text
from inpaintlab.config.overrides import Overrides
from inpaintlab.config.schema import LABELLED_GROUPS, text_kind
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.ownership import local_path
from inpaintlab.storage.records import flatten

DEFAULT_MASKS = "large"
RECIPES_OPTIMIZERS = {
    "torch.optim.Adam": ("betas", "fused"),
    "inpaintlab.training.muon.Muon": ("momentum", "adam_share"),
}

Settings = dict[str, Any]
CountImages = Callable[[Component], int]  # The number of training images in a dataset.


def resolve(composer: Composer, config: DictConfig, overrides: Overrides, count_images: CountImages) -> Settings:
    """The plain settings that a composed config stands for. The ablation is applied to `config` itself."""
    with composer.explaining(overrides), open_dict(config):
        choices = config.hydra.runtime.choices
        _require_chosen_as_groups(config)
        if "ablation" in choices or "ablation" in config:
            labels = {group: choices.get(group) for group in LABELLED_GROUPS}
            config.labels = labels | {"ablation": _apply_ablation(composer, config, overrides)}
        resolve_hydra_against(config)
        OmegaConf.set_cache(config, composer.resolved_once or OmegaConf.get_cache(config))
        _choose_own_masks(config, overrides)
        _steps_from_epochs(config, overrides, count_images)
        settings = {str(key): _plain(config, str(key)) for key in config if key != "hydra"}
        composer.resolved_once = OmegaConf.get_cache(config)
        _expand_masks(settings, composer)
    _make_paths_absolute(settings)
    _fit_optimizer(settings.get("optimizer") or {}, overrides)
    return settings


def _choose_own_masks(config: DictConfig, overrides: Overrides) -> None:
    """A mask that the user has chosen wins over those of a torch Dataset."""
    dataset = config.get("dataset") or {}
    if dataset.get("_target_") == TORCH_DATASETS and dataset.get("own_masks") is None:
        is_default = config.hydra.runtime.choices.get("mask", DEFAULT_MASKS) == DEFAULT_MASKS
        dataset["own_masks"] = is_default and not any(key.partition(".")[0] == "mask" for key in overrides.keys)


def _steps_from_epochs(config: DictConfig, overrides: Overrides, count_images: CountImages) -> None:
    """Set `steps` before interpolations are resolved, as a schedule may use it. The schema refuses a wrong value."""
    if "steps" in overrides and config.get("epochs") is not None:
        if "epochs" in overrides:
            raise InpaintlabError("steps and epochs both say how long to train. Give one of them.")
        config.epochs = None
    try:
        batches = Fraction(str(config.get("epochs"))) / int(config.batch_size)
    except (ValueError, TypeError, ZeroDivisionError):
        return
    dataset = {"dataset": _plain(config, "dataset")}
    _make_paths_absolute(dataset)
    config.steps = max(1, math.ceil(batches * count_images(dataset["dataset"])))


def _fit_optimizer(optimizer: Settings, overrides: Overrides) -> None:
    """A recipe's settings for Adam or Muon are dropped where the user has chosen a class that does not take them."""
    target = str(optimizer.get("_target_"))
    for recipes_class, keys in RECIPES_OPTIMIZERS.items():
        for key in keys if target != recipes_class else ():
            if key in optimizer and f"optimizer.{key}" not in overrides and not takes(target, key):
                del optimizer[key]


def _plain(config: DictConfig, key: str) -> Any:
    value = config[key]
    is_container = OmegaConf.is_config(value)
    return OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if is_container else value


def escaped(node: Any) -> Any:
    """Escape each `${` in plain values, so that a config made from them does not resolve it a second time."""
    if isinstance(node, dict):
        return {key: escaped(value) for key, value in node.items()}
    if isinstance(node, list):
        return [escaped(value) for value in node]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", node) if isinstance(node, str) else node


def _require_chosen_as_groups(config: DictConfig) -> None:
    """In an experiment file, a plain `cluster: slurm` would change the label and nothing else."""
    choices = config.hydra.runtime.choices
    if "experiment" in config:
        raise InpaintlabError(
            f"The file of experiment={choices.get('experiment')} must begin with `# @package _global_`"
        )
    for key, value in config.items_ex(resolve=False):
        group = str(key)
        is_label = group == "cluster" and (choices[group] != "local" or value == "local")
        if isinstance(value, str) and group in choices and "${" not in value and not is_label:
            raise InpaintlabError(
                f"`{group}: {value}` chooses nothing. Put `- override /{group}: {value}` in `defaults`."
            )


def _apply_ablation(composer: Composer, config: DictConfig, overrides: Overrides) -> str:
    """An ablation is a patch. Hydra would merge one that is meant for another model without a word."""
    patch: Any = OmegaConf.to_container(config.pop("ablation", None) or OmegaConf.create())
    name = config.hydra.runtime.choices.get("ablation")
    if name is None:  # Hydra records no choice for a list.
        paths = [str(default.config_path) for default in composer.defaults(overrides)]
        name = "+".join(path.removeprefix("ablation/") for path in paths if path.startswith("ablation/")) or "none"
    if patch and name == "none":
        raise InpaintlabError("An ablation needs a name. Put its patch in ablation/NAME.yaml.")
    absent = object()
    for key, value in flatten(patch):
        current = OmegaConf.select(config, key, default=absent)
        if current is absent:
            raise InpaintlabError(f"ablation={name} does not apply: this model and recipe have no {key}")
        if current == value:
            raise InpaintlabError(f"ablation={name} does not apply: {key} is already {value}")
        if key in overrides:
            raise InpaintlabError(f"ablation={name} and the override {overrides.keys[key]} both set {key}")
        OmegaConf.update(config, key, value, merge=False)
    return name


def _named_mask(name: object, root: str | None, root_key: str, composer: Composer) -> Settings:
    mask = composer.mask(str(name))
    if mask.get("root") == "???":
        if root is None:
            raise InpaintlabError(f"The {name} masks are read from files. Name their folder with {root_key}=DIR.")
        mask["root"] = root
    _expand_mixture(mask, composer)
    return mask


def _expand_mixture(mask: Settings, composer: Composer) -> None:
    if isinstance(mask.get("regimes"), list):
        root, names = mask.pop("root", None), mask["regimes"]
        mask["regimes"] = [_named_mask(name, root, "mask.root", composer) for name in names]
        for key in ("hole", "paired", "labels", "pair", "merge"):
            if (value := mask.pop(key, None)) is not None:
                if "folder" not in names:
                    raise InpaintlabError(f"mask.{key} is for the regime `folder`, which mask.regimes does not name")
                mask["regimes"][names.index("folder")][key] = value


def _paired_regime(mask: Settings) -> Settings | None:
    return mask if mask.get("paired") else next(filter(None, map(_paired_regime, mask.get("regimes", ()))), None)


def _expand_masks(settings: Settings, composer: Composer) -> None:
    """Mixtures and protocols name their regimes; the resolved settings spell them out."""
    if (avoid := (settings.get("mask") or {}).pop("avoid", None)) is not None:
        options = avoid if isinstance(avoid, dict) else {"root": str(avoid)}
        if "root" not in options or not set(options) <= {"root", "hole", "labels", "pair"}:
            raise InpaintlabError("mask.avoid takes a folder, or {root:DIR} with any of hole, labels and pair")
        settings["avoided_masks"] = composer.mask("folder") | options | {"paired": True, "merge": True}
        del settings["avoided_masks"]["band"]
    _expand_mixture(settings.get("mask") or {}, composer)
    if protocol := settings.get("protocol"):
        root, band = protocol.pop("mask_root"), protocol.pop("band")
        is_default = protocol["masks"] is None
        names = protocol["masks"] if isinstance(protocol["masks"], list) else [protocol["masks"] or DEFAULT_MASKS]
        protocol["masks"] = {
            name: _named_mask(name, root, "protocol.mask_root", composer) | ({"band": band} if band else {})
            for name in ([] if settings.get("masks") else names)
        }
        paired = _paired_regime(settings.get("mask") or {})
        if paired and "folder" in protocol["masks"] and not band:
            protocol["own_masks"] = paired | {"root": protocol["masks"]["folder"]["root"]}
        elif is_default and not band and (settings.get("dataset") or {}).get("own_masks"):
            protocol["own_masks"] = "of the dataset"
        elif is_default and not band:
            protocol["own_masks"] = dict(paired) if paired else "of the run" if settings.get("checkpoint") else None


def _make_paths_absolute(settings: Settings) -> None:
    """Change only what the schema or the table of built-in components marks as a path."""
    marked = [(settings, key, key) for key in settings]
    for group in ("pretrained", "prefill"):
        if isinstance(values := settings.get(group), dict):
            marked += [(values, name, f"{group}.{name}") for name in values]
    paths = [(*place, text_kind(place[2])) for place in marked]
    for key, component in components_in(settings):
        paths += [(component, name, f"{key}.{name}", Text.INPUT) for name in path_arguments(target_of(component))]
    for parent, name, key, kind in paths:
        if kind in (Text.INPUT, Text.WEIGHTS, Text.OUTPUT) and isinstance(parent.get(name), str):
            if not parent[name]:
                raise InpaintlabError(f"{key} is empty")
            path = local_path(parent[name])
            is_published = parent[name] in PUBLISHED and not path.exists()
            if kind is not Text.WEIGHTS or (path.parent.exists() and not is_published):
                parent[name] = str(path.resolve())
