import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageOps
from support import box_mask, save

from inpaintlab import InpaintlabError, build_mask_sampler
from inpaintlab.masks import MaskFolder

REGIMES = {
    "large": (0.431, 0.190),
    "small": (0.215, 0.107),
    "mat_large": (0.406, 0.188),
    "mat_small": (0.219, 0.148),
    "lama_thin": (0.287, 0.129),
    "lama_medium": (0.236, 0.133),
    "lama_thick": (0.267, 0.128),
}
SAMPLERS = {name: build_mask_sampler(name) for name in (*REGIMES, "center", "mixture")}


def ratios(sampler, size=64, count=200):
    rng = np.random.default_rng(0)
    return np.array([np.count_nonzero(sampler(size, size, rng)) / size**2 for _ in range(count)])


@pytest.mark.parametrize("name", REGIMES)
@pytest.mark.parametrize(("size", "tolerance"), [(128, 0.02), (256, 0.01), (512, 0.02)])
def test_regimes_have_their_statistics(name, size, tolerance):
    drawn = ratios(SAMPLERS[name], size, 3000 if size == 256 else 1000)
    assert (drawn.mean(), drawn.std()) == pytest.approx(REGIMES[name], abs=tolerance)


@given(
    name=st.sampled_from(list(SAMPLERS)), height=st.integers(4, 300), width=st.integers(4, 300), seed=st.integers(0, 99)
)
def test_masks_depend_only_on_the_generator_given(name, height, width, seed):
    first, second = (SAMPLERS[name](height, width, np.random.default_rng(seed)) for _ in range(2))
    assert first.shape == (height, width) and first.dtype == bool and 0 < first.mean() < 1
    assert np.array_equal(first, second)


def test_center_is_half_the_side():
    assert np.array_equal(SAMPLERS["center"](8, 12, None), np.pad(np.ones((4, 6), bool), ((2, 2), (3, 3))))


def test_a_band_limits_any_regime():
    drawn = ratios(build_mask_sampler("lama_thick", "mask.band=[0.2,0.3]"))
    assert drawn.min() > 0.2 and drawn.max() <= 0.3


@pytest.mark.parametrize(
    "overrides", [("small", "mask.band=[0.5,0.6]"), ("center", "mask.band=[0.3,1]"), ("large", "mask.band=[0.4,0.2]")]
)
def test_an_impossible_band_is_an_error(overrides):
    with pytest.raises(InpaintlabError, match="band"):
        ratios(build_mask_sampler(*overrides))


def test_a_mixture_follows_its_weights(tmp_path):
    save(box_mask((64, 64), (0, 0, 64, 32)), tmp_path / "m/half.png")
    drawn = ratios(
        build_mask_sampler("mixture", "mask.regimes=[center,folder]", "mask.weights=[3,1]", "mask.root=m"), count=600
    )
    assert set(drawn) == {0.25, 0.5} and (drawn == 0.25).mean() == pytest.approx(0.75, abs=0.05)


def test_named_sets_know_their_folder_and_polarity(tmp_path):
    white = box_mask((512, 512), (0, 0, 128, 512))
    save(white, tmp_path / "set/testing_mask_dataset/00000.png")
    save(ImageOps.invert(white).convert("1"), tmp_path / "set/train/00000_train.png")
    save(
        ImageOps.invert(box_mask((960, 640), (478, 0, 482, 640))),
        tmp_path / "set/irregular_mask/disocclusion_img_mask/1.png",
    )
    for name in ("nvidia", "qd_imd"):
        assert set(ratios(build_mask_sampler(name, "mask.root=set"), count=3)) == {0.25}
    grown = ratios(build_mask_sampler("nvidia_train", "mask.root=set"), count=20)
    assert 9 / 512 < grown.mean() < 70 / 512 and len(set(grown)) > 10


def test_a_mask_folder_takes_labels_and_lists(tmp_path):
    labels = np.zeros((64, 64), np.uint8)
    labels[:16], labels[32:] = 15, 60
    save(labels, tmp_path / "m/a.png")
    save(box_mask((64, 64)), tmp_path / "m/unlisted.png")
    (tmp_path / "masks.flist").write_text(f"{tmp_path}/m/a.png\n")
    for chosen, ratio in ((None, 0.75), (15, 0.25), ([60], 0.5), ("15,60", 0.75)):
        assert set(ratios(MaskFolder("masks.flist", labels=chosen), count=9)) == {ratio}
    with pytest.raises(InpaintlabError, match="paired=true"):
        MaskFolder("m", pair="test*:mask*")
