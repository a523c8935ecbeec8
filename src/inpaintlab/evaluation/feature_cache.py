"""The originals' features, kept between evaluations. Rows are found by the hash of an image's pixels."""

import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inpaintlab.storage.atomic import replacing
from inpaintlab.storage.records import cache_folder, digest


class FeatureCache:
    def __init__(self, key: Any) -> None:
        self.path = cache_folder("features") / f"{digest(key)}-v1.npz"
        self.known: dict[str, NDArray] = {}
        try:
            with np.load(self.path) as stored:
                self.known = dict(zip(stored["pixels"].tolist(), stored["features"]))
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            pass  # Absent or damaged: the features are computed again.

    def store(self, features: Mapping[str, NDArray]) -> None:
        with replacing(self.path) as partial, partial.open("wb") as file:
            np.savez(file, pixels=np.array(list(features)), features=np.stack(list(features.values())))
