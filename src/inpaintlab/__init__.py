"""GAN image inpainting: MSWTN and NDMAL. Heavy libraries are imported when first needed."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inpaintlab.commands.builders import build_generator, build_mask_sampler
    from inpaintlab.errors import InpaintlabError
    from inpaintlab.inference.inpainter import Inpainter, load

__all__ = ["Inpainter", "InpaintlabError", "build_generator", "build_mask_sampler", "load"]

_MODULES = {
    "Inpainter": "inference.inpainter",
    "InpaintlabError": "errors",
    "build_generator": "commands.builders",
    "build_mask_sampler": "commands.builders",
    "load": "inference.inpainter",
    "build_module": "commands.builders",
    "build_datamodule": "commands.builders",
    "InpaintingGAN": "training.module",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'inpaintlab' has no attribute {name!r}")
    return getattr(import_module(f"inpaintlab.{_MODULES[name]}"), name)
