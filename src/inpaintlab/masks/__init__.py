"""Mask samplers: `(height, width, numpy Generator) -> bool array`, True in the hole."""

from inpaintlab.masks.combining import Banded, Mixture, Sampler
from inpaintlab.masks.drawn import Border, Centre, FreeForm, LaMa
from inpaintlab.masks.stored import MaskFolder, NvidiaTrain

__all__ = ["Banded", "Border", "Centre", "FreeForm", "LaMa", "MaskFolder", "Mixture", "NvidiaTrain", "Sampler"]
