"""Loss terms, adversarial losses and the weighted sum of them."""

from inpaintlab.losses.adversarial import Hinge, NonSaturating
from inpaintlab.losses.terms import L1, Edge, Perceptual, RootMeanSquare, Style

__all__ = ["L1", "Edge", "Hinge", "NonSaturating", "Perceptual", "RootMeanSquare", "Style"]
