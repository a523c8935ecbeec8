"""The papers' discriminators."""

from inpaintlab.discriminators.patchgan import PatchGAN
from inpaintlab.discriminators.stylegan2 import StyleGAN2

__all__ = ["PatchGAN", "StyleGAN2"]
