"""The papers' discriminators."""

from inpaintlab.discriminators.patchgan import PatchGAN
from inpaintlab.discriminators.pix2pixhd import Pix2PixHD
from inpaintlab.discriminators.projected import Projected
from inpaintlab.discriminators.stylegan2 import StyleGAN2

__all__ = ["PatchGAN", "Pix2PixHD", "Projected", "StyleGAN2"]
