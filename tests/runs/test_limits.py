"""A run goes on when its limit is lifted, a callback that acts makes another run, and a new test trains nothing."""

import json
from pathlib import Path

import pytest
from support import PLUGINS, QUICK, assert_same_run, cli, once_each, psnr_rows, read_json, slow

STOPS = ["callbacks=early_stopping", "callbacks.early_stopping.patience=1", "callbacks.early_stopping.min_delta=50"]
ACTS = ["+callbacks.own._target_=watching.ScalesGradients", "+callbacks.own.factor=0"]


@pytest.fixture
def train(tiny):
    return [*tiny, *QUICK, "steps=6", "val_every=1", "keep_checkpoints=0"]


@pytest.mark.parametrize(
    ("limit", "lifted"),
    [
        (["trainer.max_time=00:00:00:01"], []),
        (STOPS, []),
        (STOPS, [*STOPS, "callbacks.early_stopping.patience=99"]),
    ],
    ids=["max_time", "early stopping", "patience"],
)
def test_a_run_goes_on_when_its_limit_is_lifted_and_ends_as_an_unbroken_one(train, limit, lifted):
    assert "Lift it to go on" in cli(*train, *limit, env={"NAP_SECONDS": "0.3"}).succeeded().output
    (run,) = Path("runs").glob("*seed0*")
    step = read_json(run / "status.json")["step"]
    assert 0 < step < 6 and "is finished" in cli(*train, *limit).succeeded().output
    assert f"at step {step}" in cli(*train, *lifted).succeeded().output
    cli(*train, "run_dir=unbroken").succeeded()
    assert_same_run(run, "unbroken")
    assert "stopped_short_of" not in read_json(run / "status.json")


def test_a_callback_that_changes_gradients_makes_a_run_and_a_row_of_its_own(train):
    cli(*train).succeeded()
    assert "Starting" in cli(*train, *ACTS).succeeded().output
    cli("report", "runs", "-o", "out").succeeded()
    assert len({row["mean"] for row in psnr_rows("out").values()}) == 2


@pytest.mark.parametrize("callbacks", [STOPS, ACTS], ids=["stops", "acts"])
def test_two_grids_that_differ_in_callbacks_are_both_run(train, callbacks):
    overrides = once_each(train)
    study = {"question": "?", "overrides": overrides, "grids": [{"sweep": []}, {"sweep": callbacks}]}
    Path("study.yaml").write_text(json.dumps(study))
    assert cli("study", ".", "-cd", PLUGINS, "run_dir=out").succeeded().output.count("Starting") == 2
    assert len(psnr_rows("out/report")) == 2


@pytest.mark.parametrize(
    "change", ["test_images=3", slow("protocol.masks=[center]"), slow("protocol.metrics=[l1,psnr]")]
)
def test_another_test_scores_the_same_weights_and_keeps_the_earlier_results(train, change):
    cli(*train).succeeded()
    (run,) = Path("runs").glob("*seed0*")
    before = {name: (run / name).read_bytes() for name in ("weights.safetensors", "metrics.csv", "results.json")}
    assert "Starting" not in cli(*train, change).succeeded().output
    assert (run / "set-aside/1/results.json").read_bytes() == before.pop("results.json")
    assert all((run / name).read_bytes() == content for name, content in before.items())
    cli(*train, change, "run_dir=fresh").succeeded()
    assert (run / "per_image.csv").read_bytes() == Path("fresh/per_image.csv").read_bytes()
    assert "is finished" in cli(*train, change).succeeded().output


def test_a_file_of_model_checkpoint_is_evaluated_on_its_runs_images(train):
    cli(*train, "callbacks=model_checkpoint", "run_dir=run").succeeded()
    path = min(Path("run/checkpoints/model_checkpoint").glob("*.ckpt"))
    cli("evaluate", f"checkpoint={path}", "allow_class=troublesome.Troublesome", "output=out").succeeded()
    results = read_json("out/results.json")
    assert (results["protocol_id"], results["trained_on"]) == (read_json("run/results.json")["protocol_id"], 0)
