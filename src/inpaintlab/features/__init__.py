"""Frozen pretrained networks. Each normalises its own input and is never stored in a checkpoint."""

from collections.abc import Collection, Mapping
from typing import Any

from torch import nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.features.classifiers import CLASSIFIERS, LayerFeatures
from inpaintlab.features.pretrained import HUB_MODELS, Files
from inpaintlab.features.resnets import RESNETS, ResNetFeatures


def feature_network(name: str, layers: Collection[str], files: Files | None = None) -> nn.Module:
    """`image -> {layer name: features}`. `files` holds the `pretrained` settings."""
    if name not in (*CLASSIFIERS, *RESNETS):
        raise InpaintlabError(f"There is no feature network {name}. Choose from {', '.join([*CLASSIFIERS, *RESNETS])}.")
    return (ResNetFeatures if name in RESNETS else LayerFeatures)(name, layers, files or {})


def weights_source(name: str, files: Mapping[Any, str | None]) -> str:
    """The file or the Hub repository."""
    weights = RESNETS.get(name, name)
    return files.get(weights) or HUB_MODELS.get(weights, "torchvision")
