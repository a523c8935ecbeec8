"""Nested Deformable Multi-head Attention (Phutke and Murala, WACV 2023)."""

from inpaintlab.generators.ndmal.network import NDMAL

__all__ = ["NDMAL"]
