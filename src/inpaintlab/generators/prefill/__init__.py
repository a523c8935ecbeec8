"""A first fill that needs no training, for any generator to correct."""

from inpaintlab.generators.prefill.network import Prefilled

__all__ = ["Prefilled"]
