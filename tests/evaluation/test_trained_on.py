"""`trained_on` is a true count, or null."""

import shutil
from pathlib import Path

import numpy as np
import parts
import pytest
from support import PLUGINS, cli, psnr_rows, save, write_photos

import inpaintlab
from inpaintlab.data.prepare import prepare
from inpaintlab.data.recorded import RecordedSplit
from inpaintlab.data.splits import photos_in
from inpaintlab.data.training_images import TrainingImages
from inpaintlab.evaluation.cautions import cautions

SHORT = "model=net", "recipe=reconstruction", "batch_size=2", "steps=1", "accelerator=cpu", "image_size=32"


def items(kind="pil", first=100):
    sides = {"train": 0, "val": first}
    return "dataset=torch", *(f"+dataset.{s}={{_target_:parts.Photos,kind:{kind},first:{n}}}" for s, n in sides.items())


def train(*overrides):
    return inpaintlab.train(*SHORT, *overrides, config_dir=PLUGINS)


def evaluate(run, *overrides):
    return inpaintlab.evaluate(f"checkpoint={run.folder}", "allow_class=[parts.Net,parts.Photos]", *overrides)


def as_an_earlier_version_wrote(run):
    with np.load(run.folder / "image_digests.npz") as stored:
        arrays = {key: stored[key] for key in stored if key != "pixels"}
    np.savez(run.folder / "image_digests.npz", **arrays | {"complete": True})
    return RecordedSplit(run.folder).training_images()


@pytest.fixture
def files():
    for index in range(7):
        save(parts.Photos("array")[index], Path(f"data/train/{index}.png"))
    write_photos(Path("data/val"), ["a.png", "b.png"], (32, 32))


@pytest.mark.parametrize("kind", ["pil", "masked"])
def test_a_datasets_run_is_scored_on_its_files(files, kind):
    run = train(*items(kind))
    assert evaluate(run, "images=data/train")["trained_on"] == 7
    mixed = evaluate(run, "images=data", "output=mixed")
    assert (mixed["trained_on"], mixed["trained_on_is_complete"]) == (None, False)
    assert list(cautions(mixed)) == ["the model was trained on at least 7 of the 9 scored images"]
    cli("report", "mixed", "-o", "report").succeeded()
    assert [row["trained_on"] for row in psnr_rows("report").values()] == [""]


def test_items_that_cannot_be_matched_are_not_known(files):
    transformed = train(*items("random", first=0), "dataset.val.kind=pil")
    assert transformed.results["trained_on"] is None
    assert evaluate(train("dataset=folder", "dataset.root=data"), *items(first=0))["trained_on"] is None
    child = train("dataset=folder", "dataset.root=data", f"init_from={transformed.folder}", "allow_class=parts.Net")
    assert not as_an_earlier_version_wrote(transformed).complete and not as_an_earlier_version_wrote(child).complete


def test_a_prepared_image_counts_as_its_source(files):
    for source, output, size in (("data", "small", 32), ("data", "other", 24), ("small", "twice", 16)):
        prepare(Path(source), Path(output), size, "mswtn", None, 1)
    run = train("dataset=folder", "dataset.root=small")
    assert run.results["trained_on"] == 0 and evaluate(run, "images=data")["trained_on"] == 7
    for trained, scored in (("data", "small"), ("small", "other"), ("twice", "data")):
        assert TrainingImages.of(photos_in(Path(trained, "train"))).count_among(photos_in(Path(scored))) == (7, True)
    assert not as_an_earlier_version_wrote(run).complete
    shutil.copytree("small", "copy", ignore=shutil.ignore_patterns(".*"))
    assert TrainingImages.of(photos_in(Path("copy/train"))).count_among(photos_in(Path("data"))) == (0, False)
