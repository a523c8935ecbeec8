"""What must not change by accident: the loss curves, and that format 1 opens.

`make stored-outputs` rewrites the curves after a change that is meant to move them.
The files in stored/format1 are never rewritten.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, TINY, box_mask, cli, picture, pixels, read_csv, read_json, write_photos

import inpaintlab
from inpaintlab.inference import filling

STORED = ROOT / "tests/stored"
# Smaller still than `tiny`, to keep the stored checkpoints small.
MODELS = {
    "mswtn": ["discriminator=stylegan2", "model.depths=[2]", "model.refinement_widths=[4,4]"],
    "ndmal": ["discriminator=patchgan", "model.widths=[4,4,4]"],
}


def training(model, folder):
    write_photos(folder / "photos", ["train/a.png", "train/b.png", "train/c.png", "val/d.png"], (32, 32))
    options = (
        f"model={model}",
        *MODELS[model],
        "discriminator.width=1",
        "adversarial.r1_gamma=1",
        "adversarial.r1_every=4",
    )
    return [
        "train",
        *TINY,
        *options,
        "mask=center",
        "dataset=folder",
        f"dataset.root={folder}/photos",
        f"run_dir={folder}/run",
    ]


def loss_curves(model, folder):
    # Another processor's rounding grows about tenfold a step in NDMAL, and faster with Adam's default eps.
    cli(*training(model, folder), "steps=5", "+optimizer.eps=1e-3").succeeded()
    rows = read_csv(folder / "run/metrics.csv")
    return {name: [float(row[name]) for row in rows if row[name]] for name in rows[0] if name.startswith("loss/")}


@pytest.mark.parametrize("model", MODELS)
def test_loss_curves_are_the_stored_ones(model, tmp_path):
    stored, curves = read_json(STORED / "curves.json")[model], loss_curves(model, tmp_path)
    assert curves == {name: pytest.approx(values, rel=0.003, abs=0.002) for name, values in stored.items()}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", ["weights.safetensors", "checkpoints/last.ckpt"])
def test_format_1_fills_as_it_did(model, name, monkeypatch):
    monkeypatch.setattr(filling, "_clipped", lambda output: output)  # Format 1 clipped only after enlarging.
    filled = inpaintlab.load(STORED / "format1" / model / name)(picture(), box_mask())
    assert np.abs(np.asarray(filled, int) - pixels(STORED / "format1" / model / "filled.png")).max() <= 1


@pytest.mark.parametrize("model", MODELS)
def test_a_format_1_run_reports_and_resumes(model, tmp_path):
    shutil.copytree(STORED / "format1" / model, "run")
    assert f"| {model} |" in cli("report", "run", "-o", "out").succeeded().output
    # Another zlib may give the same photos other sizes.
    outcome = cli(*training(model, tmp_path), "steps=6", "allow_changed_data=true").succeeded()
    assert "Resuming" in outcome.output and [row["step"] for row in read_csv("run/metrics.csv")] == list("0123456")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        curves = {model: loss_curves(model, Path(scratch, model)) for model in MODELS}
    (STORED / "curves.json").write_text(json.dumps(curves, indent=1) + "\n")
