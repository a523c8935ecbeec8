"""A large hole is filled at a smaller scale, and then gets the photo's own fine detail."""

import numpy as np
import pytest
import torch

from inpaintlab.generators.prefill import Prefilled
from inpaintlab.inference.filling import Filler


class Grey(torch.nn.Module):
    def forward(self, masked, mask):
        return torch.full_like(masked, 0.5)


def filled(photo, **options):
    photo, hole = photo.copy(), np.zeros(photo.shape[:2], bool)
    hole[130:390, 150:410] = True
    photo[hole] = np.nan
    Filler(Prefilled(Grey(), 0.4, **options), 128, torch.device("cpu")).fill([(photo, hole)])
    return photo[180:340, 200:360]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_grainy_photo_gets_a_grainy_fill(channels):
    photo = np.random.default_rng(0).normal(0.5, 0.04, (520, 560, channels)).astype(np.float32)
    assert filled(photo).std() == pytest.approx(0.04, rel=0.25) and abs(filled(photo).mean() - 0.5) < 0.005
    assert filled(photo, detail=0.5).std() < 0.01  # Weights with the mirrored detail give the pictures that they gave.


def test_specks_and_wires_around_the_hole_are_not_copied_into_it():
    photo = np.full((520, 560, 3), 0.6, np.float32)
    photo[100, :] = photo[:, 440] = photo[420:424, 100:500:60] = 0.1
    assert np.ptp(np.diff(filled(photo), axis=1)) < 0.01
