"""Each metric against its reference implementation."""

from pathlib import Path

import lpips
import numpy as np
import pytest
import torch
import torch_fidelity
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.svm import LinearSVC
from support import cli, picture, read_json, write_photos
from torch_fidelity import feature_extractor_inceptionv3
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric

from inpaintlab.features.pretrained import weights_file
from inpaintlab.metrics import names
from inpaintlab.metrics.distribution import compare_sets
from inpaintlab.metrics.lpips import LPIPS
from inpaintlab.metrics.pixel import pixel_metrics


@given(width=st.integers(11, 70), height=st.integers(11, 70), brightness=st.sampled_from([0.05, 0.5, 1.0]))
def test_pixel_metrics_equal_scikit_images(width, height, brightness):
    target, other = (np.asarray(picture((width, height), seed)) / 255 * brightness for seed in (0, 1))
    hole = np.zeros((height, width, 1))
    hole[2:9, 3:] = 1
    output = np.where(hole, other, target)
    tensors = [torch.tensor(array).float().permute(2, 0, 1)[None] for array in (output, target, hole)]
    expected = {
        "psnr": peak_signal_noise_ratio(target, output, data_range=1),
        "ssim": structural_similarity(
            target, output, data_range=1, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
        ),
        "l1": np.abs(output - target).mean(),
        "hole_psnr": peak_signal_noise_ratio(target[2:9, 3:], output[2:9, 3:], data_range=1),
        "hole_l1": np.abs(output - target)[2:9, 3:].mean(),
    }
    assert {k: v.item() for k, v in pixel_metrics(*tensors, names.PIXEL).items()} == pytest.approx(expected, abs=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("backbone", "short_name"), [("vgg16", "vgg"), ("alexnet", "alex")])
def test_lpips_equals_the_lpips_package(backbone, short_name, tmp_path, monkeypatch):
    torch.manual_seed(0)
    torch.save(torchvision.models.alexnet().features.state_dict(prefix="features."), tmp_path / "alexnet.pth")
    files = {"alexnet": str(tmp_path / "alexnet.pth")}
    path = weights_file(backbone, files)
    weights = load_file(path) if backbone == "vgg16" else torch.load(path)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # For its own files, which have the older format.
    theirs = lpips.LPIPS(net=short_name, pnet_rand=True, verbose=False)
    theirs.net.load_state_dict({key: weights[f"features.{key.split('.', 1)[1]}"] for key in theirs.net.state_dict()})
    first, second = torch.rand(2, 3, 3, 64, 64)
    expected = theirs(first, second, normalize=True).flatten()
    torch.testing.assert_close(LPIPS(backbone, files)(first, second), expected, atol=1e-6, rtol=1e-5)


def features(pairs, dimensions):
    rng = np.random.default_rng(0)
    real = rng.normal(size=(pairs, dimensions)) @ rng.normal(size=(dimensions, dimensions)) / 4
    return real.astype(np.float32), (real + rng.normal(0.1, 0.7, real.shape)).astype(np.float32)


@pytest.mark.parametrize("pairs", [10, 400])
def test_frechet_distance_equals_torch_fidelitys(pairs):
    real, filled = features(pairs, 24)
    statistics = [fid_features_to_statistics(torch.from_numpy(side).double()) for side in (real, filled)]
    (expected,) = fid_statistics_to_metric(*statistics, verbose=False).values()
    assert compare_sets(real, filled, ["fid"])["fid"] == pytest.approx(expected, rel=1e-6)


def test_ids_equal_a_direct_svm():
    real, filled = features(400, 24)
    svm = LinearSVC(dual=False).fit(np.concatenate([real, filled]), [1] * 400 + [0] * 400)
    expected = {
        "u_ids": 1 - svm.score(np.concatenate([real, filled]), [1] * 400 + [0] * 400),
        "p_ids": (svm.decision_function(filled) > svm.decision_function(real)).mean(),
    }
    assert 0 < expected["p_ids"] < expected["u_ids"] < 0.5
    assert compare_sets(real, filled, list(expected)) == pytest.approx(expected)


def test_fid_and_kid_equal_torch_fidelitys_on_the_same_weights_file(monkeypatch):
    torch.manual_seed(0)
    with monkeypatch.context() as patch:
        patch.setattr(feature_extractor_inceptionv3, "load_state_dict_from_url", lambda *_, **__: None)
        patch.setattr(torch.nn.Module, "load_state_dict", lambda *_: None)
        network = feature_extractor_inceptionv3.FeatureExtractorInceptionV3("random", ["2048"])
    for parameter in network.parameters():
        if parameter.ndim == 4:
            torch.nn.init.kaiming_normal_(parameter)
    torch.save(network.state_dict(), "inception.pth")
    for seed, folder in enumerate(("real", "filled")):
        write_photos(Path(folder), [f"{index}.png" for index in range(6)], (32, 32), seed)

    options = ("protocol.metrics=[fid,kid,p_ids]", "protocol.composited=false", "pretrained.inception=inception.pth")
    cli("evaluate", "predictions=filled", "images=real", *options, "output=out").succeeded()
    theirs = torch_fidelity.calculate_metrics(
        input1="filled",
        input2="real",
        cuda=False,
        fid=True,
        kid=True,
        kid_subset_size=6,
        kid_subsets=2,
        verbose=False,
        save_cpu_ram=True,
        feature_extractor_weights_path="inception.pth",
    )
    results = read_json("out/results.json")
    assert results["metrics"]["fid"] == pytest.approx(theirs["frechet_inception_distance"], rel=1e-4)
    assert results["metrics"]["kid"] == pytest.approx(theirs["kernel_inception_distance_mean"], rel=1e-3)
    assert results["metrics"]["p_ids"] is None and "6 pairs in 2,048 dimensions" in results["unavailable"]["p_ids"]
