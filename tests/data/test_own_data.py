"""torch Datasets, augmentation and images that are not square."""

import signal
from pathlib import Path

import numpy as np
import parts
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from steps import build_module, gradients_of, photo_batch
from support import PLUGINS, QUICK, Command, assert_same_run, cli, pixels, read_csv, read_json

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.data.loading import load
from inpaintlab.data.training_set import draws
from inpaintlab.inference.crops import plan_crops

SHORT = "model=net", "recipe=reconstruction", "batch_size=2", "steps=2", "accelerator=cpu"


def dataset(kind="pil", arguments=""):
    sides = {"train": "first:0", "val": "first:100"}
    return [
        "dataset=torch",
        *(f"+dataset.{s}={{_target_:parts.Photos,kind:{kind},{n}{arguments}}}" for s, n in sides.items()),
    ]


def samples(*overrides):
    return inpaintlab.build_datamodule("image_size=32", *overrides).training_set


def train(*overrides):
    return inpaintlab.train(*SHORT, *overrides, config_dir=PLUGINS)


@pytest.mark.parametrize("kind", ["pil", "array", "tensor", "float_array", "labelled", "mapping", "masked"])
def test_each_kind_of_item_gives_its_pixels(kind):
    image, _, _ = samples(*dataset(kind), "flip=false").sample(3, 0)
    assert np.array_equal(image, parts.Photos("array")[3])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (dataset("normalised"), r"dataset.\w+\[0\] cannot be used: its floats run from -1 to 1"),
        (dataset("misnamed"), "no key `image`. It has img"),
        (dataset("wrong_mask"), "is 32×32, but its mask is 32×20"),
        (dataset("raises"), r"\[0\] failed at parts.py, line \d+: IndexError"),
        (dataset("inverted"), "likely inverted.* dataset.hole"),
        (dataset("pil", ",length:0"), "is empty"),
        (["dataset=torch", "+dataset.train._target_=parts.Stream"], "must be a map-style Dataset"),
        (["dataset=torch", "+dataset.train._target_=parts.Photos"], "dataset.val is not set"),
        (["dataset._target_=parts.Photos"], r"use dataset=torch \+dataset.train._target_=parts.Photos"),
        ([*dataset(), "+augment.a._target_=albumentations.Normalize"], "must keep the image a uint8 array"),
        ([*dataset(), "+augment.a._target_=torch.nn.ReLU"], "takes albumentations' transforms"),
        ([*dataset(), "discriminator_augment=diffaugment"], "needs a recipe with a discriminator"),
    ],
)
def test_wrong_data_is_refused_by_name(overrides, message):
    with pytest.raises(InpaintlabError, match=message):
        train("image_size=32", *overrides)


def test_random_items_and_augmentation_resume_exactly_and_changed_items_are_refused():
    command = "train", *QUICK[:-1], *dataset("random"), "augment=strong", "image_size=32"
    command = [word for word in dict.fromkeys(map(str, command)) if word != "steps=4"] + ["steps=6"]
    cli(*command, "run_dir=whole").succeeded()
    stop = "+callbacks.stop={_target_:parts.SignalAt,step:3}"
    assert cli(*command, stop, "run_dir=broken").code == 128 + signal.SIGTERM
    cli(*command, "run_dir=broken", env={"SHIFT_PHOTOS": "1"}).refused("other data")
    cli(*command, "workers=2", "run_dir=broken").succeeded()
    assert_same_run("whole", "broken")
    training_set = samples(*dataset("random"), "flip=false")
    assert len({training_set.sample(0, position)[0].tobytes() for position in range(4)}) > 1


def with_two_threads():
    torch.set_num_threads(2)


def test_cells_are_forked_safely_after_planning_has_read_a_dataset():
    sides = (f"+dataset.{side}._target_=parts.InMemory" for side in ("train", "val"))
    command = "train", "-m", "-cd", PLUGINS, *SHORT[:3], "dataset=torch", *sides, "image_size=128", "epochs=0.5"
    Command(*command, "accelerator=cpu", setup=with_two_threads).finish(seconds=60).succeeded()


def test_workers_do_not_share_a_datasets_open_file():
    images = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8)
    Path("packed").write_bytes(images.tobytes())
    sides = (f"+dataset.{side}={{_target_:parts.Packed,root:packed}}" for side in ("train", "val"))
    training_set = samples("dataset=torch", *sides, "flip=false")
    training_set.sample(5, 0)
    for batch in load(training_set, list(draws(20, 0, 2, range(10))), workers=2):
        assert np.array_equal(batch.image.permute(0, 2, 3, 1), images[batch.index])


def test_a_datasets_masks_train_and_validate_unless_another_is_chosen():
    own = train(*dataset("masked", ",shape:[32,48]"), "image_size=32")
    expected = [parts.Photos("masked", shape=(32, 48), first=100)[index]["mask"].mean().item() for index in range(7)]
    assert [float(row["hole_ratio"]) for row in read_csv(own.folder / "per_image.csv")] == pytest.approx(expected)
    again = inpaintlab.evaluate(f"checkpoint={own.folder}", "allow_class=[parts.Net,parts.Photos]")
    assert (again["protocol_id"], again["metrics"]) == (own.results["protocol_id"], own.results["metrics"])
    assert samples(*dataset("masked")).sample(0, 0)[1].sum() == 7 * 11
    assert samples(*dataset("masked"), "mask=center").sample(0, 0)[1].sum() == 16 * 16


def test_a_strangers_run_builds_nothing_unnamed_among_its_datasets_settings():
    config = train(*dataset(), "image_size=32").folder / "config.yaml"
    settings = yaml.safe_load(config.read_text())
    settings["dataset"]["hole"] = {"_target_": "os.mkdir", "_args_": ["made"]}
    config.write_text(yaml.safe_dump(settings))
    with pytest.raises(InpaintlabError, match=r"builds os\.mkdir"):
        inpaintlab.evaluate(f"checkpoint={config.parent}", "allow_class=[parts.Net,parts.Photos]")
    assert not Path("made").exists()


def test_any_model_can_take_the_test_of_a_dataset():
    test = *dataset(), "image_size=32"
    inpaintlab.evaluate(*test, "write_inputs=true", "output=inputs")
    scores = inpaintlab.evaluate(*test, "predictions=inputs/inputs/masked/large", "masks=inputs/inputs/masks/large")
    assert scores["n"] == 7 and scores["protocol_id"] == inpaintlab.evaluate(*test, "baseline=mean")["protocol_id"]


def test_one_dataset_on_both_sides_trains_and_is_flagged():
    run = train(
        "dataset=torch", "+dataset.train._target_=parts.Photos", "+dataset.val._target_=parts.Photos", "image_size=32"
    )
    assert run.results["trained_on"] == 7


def test_an_own_mask_follows_its_image_through_crops_flips_and_turns():
    turn = "+augment.turn={_target_:albumentations.Affine,rotate:[30,60],interpolation:0,border_mode:4,p:1}"
    plain, turned = (samples(*dataset("painted", ",shape:[32,40]"), *more) for more in ([], [turn]))
    for position in range(8):
        image, hole, _ = turned.sample(1, position)
        assert np.array_equal(hole, image[..., 0] == 0) and not np.array_equal(hole, plain.sample(1, position)[1])


def test_colour_augmentation_leaves_crops_and_masks_alone():
    plain, coloured = (samples(*dataset(), f"augment={name}") for name in ("none", "color"))
    pairs = [(plain.sample(0, position), coloured.sample(0, position)) for position in range(6)]
    assert all(np.array_equal(one[1], other[1]) for one, other in pairs)
    assert all(np.corrcoef(one[0].ravel(), other[0].ravel())[0, 1] > 0.8 for one, other in pairs)
    assert any(not np.array_equal(one[0], other[0]) for one, other in pairs)


GAN = "model=net", "recipe=basic", "discriminator=critic", "discriminator_augment=diffaugment"


def test_the_discriminator_sees_an_image_and_its_fake_under_one_transform():
    module, batch, seen = build_module(*GAN, "optimizer.lr=0"), photo_batch(4, 32), []
    module.discriminator.register_forward_pre_hook(lambda _, inputs: seen.append(inputs))
    module.update(batch._replace(mask=torch.zeros_like(batch.mask)), step=0)
    (fake, *_), (real, *_), (same_fake, *_) = seen
    assert torch.equal(fake, real) and torch.equal(same_fake, real) and not torch.allclose(real, batch.image, atol=0.05)
    module.update(batch, step=1)
    (fake, _, mask), (real, masked, _) = seen[3:5]
    assert not torch.equal(real, seen[1][0]) and not torch.equal(mask, batch.mask)
    assert torch.equal(masked, real * (1 - mask))


def test_augmentation_passes_gradients_and_does_not_depend_on_the_parts():
    options = *GAN, "losses.l1.weight=0", "adversarial.r1_gamma=1"
    whole, parted = (gradients_of(build_module(*options, f"micro_batch_size={n}"), photo_batch(4, 32)) for n in (4, 3))
    assert whole["generator"].any()
    torch.testing.assert_close(parted, whole)


@pytest.mark.parametrize("model", ["mswtn", "ndmal", "lama"])
def test_wide_images_train_evaluate_and_predict(photos, model):
    options = f"model={model}", "size=tiny", "recipe=basic", "discriminator=stylegan2", "image_size=[32,64]", "steps=1"
    run = inpaintlab.train(
        *options, "batch_size=2", "dataset=folder", f"dataset.root={photos}", "val_images=2", "zoom=2"
    )
    assert pixels(run.folder / "pictures/first-0.png").shape == (32, 3 * 64 + 4, 3)
    assert inpaintlab.evaluate(f"checkpoint={run.folder}")["metrics"] == run.results["metrics"]
    image, mask = np.full((90, 70, 3), (200, 10, 90), np.uint8), np.zeros((90, 70), bool)
    mask[40:50, 10:60] = True
    changed = (inpaintlab.load(run.folder)(image, mask) != image).any(2)
    assert changed[44:46, 14:56].all() and not changed[~mask].any()
    if model == "lama":
        cli("report", run.folder, "-o", "report").succeeded()
        assert "32,64" in Path("report/report.md").read_text()
        assert read_json(run.folder / "results.json")["protocol"]["image_size"] == [32, 64]


@given(st.tuples(st.integers(16, 64), st.integers(16, 64)), st.integers(0, 10**6))
def test_crops_of_any_shape_fill_each_hole_pixel_once(size, seed):
    rng = np.random.default_rng(seed)
    hole, filled = (np.zeros(shape := rng.integers(1, 200, 2), bool), np.zeros(shape, int))
    for top, left, height, width in rng.integers(0, [*shape, 90, 90], (3, 4)):
        hole[top : top + height, left : left + width] = True
    for crop in plan_crops(hole, size):
        filled[crop.box] += crop.fills
    assert np.array_equal(filled, hole)
