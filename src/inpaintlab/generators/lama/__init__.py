"""LaMa: Resolution-robust Large Mask Inpainting with Fourier Convolutions (Suvorov et al., 2022)."""

from inpaintlab.generators.lama.network import LaMa

__all__ = ["LaMa"]
