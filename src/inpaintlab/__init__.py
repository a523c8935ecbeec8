"""GAN image inpainting: MSWTN, NDMAL, LaMa and your own. Heavy libraries are imported when first needed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from inpaintlab.errors import InpaintlabError

if TYPE_CHECKING:
    from inpaintlab.api import (
        TrainedRun,
        build_datamodule,
        build_generator,
        build_mask_sampler,
        build_module,
        evaluate,
        train,
    )
    from inpaintlab.inference.inpainter import Inpainter, load
    from inpaintlab.training.module import InpaintingGAN

__all__ = [
    "Inpainter",
    "InpaintingGAN",
    "InpaintlabError",
    "TrainedRun",
    "build_datamodule",
    "build_generator",
    "build_mask_sampler",
    "build_module",
    "evaluate",
    "load",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in ("Inpainter", "load"):
        from inpaintlab.inference import inpainter

        return getattr(inpainter, name)
    if name == "InpaintingGAN":
        from inpaintlab.training.module import InpaintingGAN

        return InpaintingGAN
    if name in __all__:
        from inpaintlab import api

        return getattr(api, name)
    raise AttributeError(f"module 'inpaintlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
