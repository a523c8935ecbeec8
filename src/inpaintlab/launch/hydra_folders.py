"""`hydra.run.dir` and `hydra.sweep.dir`, which are other names for a job's `run_dir` or `output`."""

from typing import Any

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from inpaintlab.config.overrides import Overrides
from inpaintlab.config.schema import OWN_FOLDER
from inpaintlab.errors import InpaintlabError


def take_over(config: DictConfig, key: str, overrides: Overrides) -> None:
    """Make `key` and Hydra's key for the folder agree. conf/common.yaml leaves Hydra's keys empty."""
    hydra = config.hydra
    is_sweep = hydra.mode is RunMode.MULTIRUN
    node, hydras_key = (hydra.sweep, "hydra.sweep.dir") if is_sweep else (hydra.run, "hydra.run.dir")
    own, hydras = _unresolved(config, key), _unresolved(node, "dir")
    hydra.runtime.output_dir = OWN_FOLDER
    if own and "runtime.output_dir}" in own:
        own = config[key] = None
    if not is_sweep and "hydra.sweep.subdir" in overrides:
        raise InpaintlabError("hydra.sweep.subdir has no effect without -m. Use hydra.run.dir.")
    if not (own or hydras):
        for other in {"hydra.run.dir", "hydra.sweep.dir"} & set(overrides.keys):
            raise InpaintlabError(f"{other} has no effect {'with' if is_sweep else 'without'} -m. Use {hydras_key}.")
        node.dir = "${runs}" if is_sweep else OWN_FOLDER
    elif not hydras or (key in overrides and hydras_key not in overrides and own):
        node.dir = own
    elif not own or (hydras_key in overrides and key not in overrides):
        config[key] = hydras
    elif own != hydras and hydras != f"${{{key}}}":
        raise InpaintlabError(f"{key}={own} and {hydras_key}={hydras} name the same folder. Keep one.")


def own_subdir(config: DictConfig) -> str:
    """The name that the user gives a cell's folder, if any."""
    return str(config.hydra.sweep.subdir) if config.hydra.mode is RunMode.MULTIRUN else ""


def with_own_folder(node: Any, folder: str) -> Any:
    """A copy of some settings in which the job's folder has taken the place of `${hydra:runtime.output_dir}`."""
    if isinstance(node, dict):
        return {key: with_own_folder(value, folder) for key, value in node.items()}
    if isinstance(node, list):
        return [with_own_folder(value, folder) for value in node]
    return node.replace(OWN_FOLDER, folder) if isinstance(node, str) else node


def _unresolved(node: DictConfig, key: str) -> str | None:
    value = dict(node.items_ex(resolve=False, keys=[key])).get(key)
    return None if value is None or OmegaConf.is_missing(node, key) else str(value)
