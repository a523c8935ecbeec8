"""The Multi-Scale Window based Transformer Network."""

from inpaintlab.generators.mswtn.network import MSWTN

__all__ = ["MSWTN"]
