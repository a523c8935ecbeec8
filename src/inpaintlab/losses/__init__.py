"""Loss terms, adversarial losses and the weighted sum of them."""

from inpaintlab.losses.adversarial import Hinge, HoleNonSaturating, NonSaturating, Relativistic
from inpaintlab.losses.terms import (
    L1,
    Edge,
    Extra,
    FeatureMatching,
    HoleStyle,
    KnownL1,
    Perceptual,
    RootMeanSquare,
    Style,
)

__all__ = [
    "L1",
    "Edge",
    "Extra",
    "FeatureMatching",
    "Hinge",
    "HoleNonSaturating",
    "HoleStyle",
    "KnownL1",
    "NonSaturating",
    "Perceptual",
    "Relativistic",
    "RootMeanSquare",
    "Style",
]
