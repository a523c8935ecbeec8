"""Inpainters that are plain functions of PIL images."""

import numpy as np
from PIL import Image


def flat(image, mask, level=0):
    return Image.new("RGB", image.size, (level,) * 3)


class Flat:
    def __init__(self, level):
        self.level = level

    def __call__(self, image, mask):
        return flat(image, mask, self.level)


def make_flat(level):
    return Flat(level)


def noise(image, mask):
    return np.random.randint(0, 256, (image.height, image.width, 3), np.uint8)
