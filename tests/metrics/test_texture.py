"""The metric `texture`."""

from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
import torchvision
import yaml
from safetensors.torch import load_file
from support import QUICK, cli, pixels, read_csv

import inpaintlab
from inpaintlab.features.pretrained import ImageNetInput, weights_file


def test_texture_is_the_frechet_distance_of_vggs_vectors_inside_the_holes(photos):
    test = f"images={photos}/val", "image_size=64", "protocol.metrics=[texture]", "protocol.bands=[[0,0.45],[0.45,1]]"
    inpaintlab.evaluate(*test, "write_inputs=true", "output=given")
    results = inpaintlab.evaluate(*test, "predictions=given/inputs/masked", "batch_size=3", "output=scores")
    vgg = torchvision.models.vgg16(init_weights=False).features[:16]
    vgg.load_state_dict(
        {k.removeprefix("features."): v for k, v in load_file(weights_file("vgg16", {})).items()}, strict=False
    )

    def vectors(folder, names):
        for name in names:
            image = torch.from_numpy(pixels(f"given/inputs/{folder}/{name}")).permute(2, 0, 1)[None] / 255
            is_inside = pixels(f"given/inputs/masks/large/{name}").reshape(16, 4, 16, 4).all((1, 3))
            yield vgg(ImageNetInput()(image))[0].permute(1, 2, 0).detach().double().numpy()[is_inside]

    def distance(rows):
        real, filled = (
            np.concatenate([*vectors(f, [row["image"] for row in rows])]) for f in ("images", "masked/large")
        )
        first, second = np.cov(real.T), np.cov(filled.T)
        root = np.sqrt(scipy.linalg.eigvals(first @ second).real.clip(0)).sum()
        return np.square(real.mean(0) - filled.mean(0)).sum() + np.trace(first + second) - 2 * root

    rows = read_csv("scores/per_image.csv")
    small = [row for row in rows if float(row["hole_ratio"]) <= 0.45]
    assert 0 < len(small) < len(rows)
    assert results["metrics"]["texture"] == pytest.approx(distance(rows), rel=1e-3)
    assert results["mask_sets"]["large"]["bands"]["0-0.45"]["metrics"]["texture"] == pytest.approx(
        distance(small), rel=1e-3
    )
    shared = cli("evaluate", *test, "predictions=given/inputs/masked", "devices=2", "output=two").succeeded()
    assert f"texture {results['metrics']['texture']:.4g}" in shared.output


def test_a_run_of_format_1_under_the_perceptual_protocol_is_still_found(photos):
    command = "train", *QUICK, "dataset=folder", f"dataset.root={photos}", "protocol=perceptual", "test_images=2"
    cli(*command, "protocol.metrics=[psnr]").succeeded()
    (run,) = Path("runs").iterdir()
    (run / "identity.json").unlink()
    (run / "config.yaml").write_text(
        yaml.safe_dump(yaml.safe_load((run / "config.yaml").read_text()) | {"format_version": 1})
    )
    assert "is finished" in cli(*command, "protocol.metrics=[psnr,texture]").succeeded().output
