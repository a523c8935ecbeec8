"""Input is honoured or refused, and a refusal names the true cause."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import QUICK, cli, read_csv, read_json


@pytest.mark.parametrize(
    "line",
    [
        "train run_dir=s3://bucket/run",
        "train -m hydra.sweep.dir=gs://bucket/runs",
        "train dataset=folder dataset.root=s3://bucket/photos",
        "train init_from=https://example.invalid/weights.safetensors",
        "evaluate baseline=mean images=PHOTOS output=s3://bucket/scores",
        "predict RUN PHOTOS PHOTOS -o s3://bucket/filled",
        "report RUN -o s3://bucket/report",
        "prepare PHOTOS -o s3://bucket/prepared",
    ],
)
def test_an_address_is_refused(trained, photos, line):
    words = (word.replace("PHOTOS", str(photos)).replace("RUN", str(trained["ndmal"])) for word in line.split())
    cli(*words).refused("only local")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("+discriminator_optimizer.lr=0.1", ["discriminator_optimizer needs a recipe with a discriminator"]),
        ("optimizer.lr='0.0005'", ["optimizer.lr='0.0005' is text"]),
        ("recipe=mswtn ~losses.style.layers +losses.style.layers=[relu1_2]", ["losses.style.layers", "dictionary"]),
        ("mask=center +mask.band=wide", ["band"]),
        ("batch_size=100000000", ["over the limit"]),
        ("batch_size=4096 image_size=4096", ["pixels a device"]),
        ("-m hydra/sweeper=optuna protocol.seed=range(0,9)", ["protocol.seed", "test"]),
        ("-m hydra/sweeper=optuna test_images=choice(2,4)", ["test_images", "test"]),
    ],
)
def test_settings_that_cannot_be_honoured(tiny, overrides, words):
    cli(*tiny, *QUICK, *overrides.split()).refused(*words)


def test_the_hint_for_a_mistyped_key_works(tiny):
    outcome = cli(*tiny, "optimiser.lr=1", "--cfg").refused("Did you mean optimizer.lr?")
    assert "+optimiser" not in outcome.output
    assert "To add it" in cli(*tiny, "optimizer.eps=1", "--cfg").refused("+optimizer.eps=").output


@pytest.mark.parametrize("key", ["mask=center", "seed=1", "optimizer.lr=1"])
def test_also_score_takes_only_what_changes_the_test(key):
    Path("study.yaml").write_text(json.dumps({"question": "?", "grids": [{"sweep": [], "also_score": [key]}]}))
    cli("study", ".", "--dry-run").refused("also_score", re.split("[.=]", key)[0])


@pytest.mark.slow
def test_a_sound_graph_is_not_called_damaged(trained):
    cli("export", trained["ndmal"], "-o", "model.onnx").succeeded()
    assert "damaged" not in cli("train", *QUICK, "init_from=model.onnx").refused("exported graph").output


@pytest.mark.parametrize("words", [["train", "--help"], ["train", "--cfg", "all"], ["--help"]], ids=" ".join)
def test_a_reader_that_has_left_is_no_error(words):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "inpaintlab", *words], stdout=writer, stderr=subprocess.PIPE, timeout=60
    )
    os.close(writer)
    assert done.stderr == b""


def on_a_cpu_with_bf16():
    torch.ops.mkldnn._is_mkldnn_bf16_supported = lambda: True


def on_a_cpu_without_bf16():
    torch.ops.mkldnn._is_mkldnn_bf16_supported = lambda: False


@pytest.mark.parametrize(("cpu", "warnings"), [(on_a_cpu_with_bf16, 0), (on_a_cpu_without_bf16, 1)])
def test_half_precision_on_a_cpu_without_it_is_said_to_be_slow(tiny, cpu, warnings):
    assert cli(*tiny, *QUICK, "precision=bf16", setup=cpu).succeeded().output.count("many times slower") == warnings


def as_on_windows():
    from inpaintlab.distributed import forkserver

    for name in ("getuid", "sched_getaffinity", "sched_setaffinity"):
        delattr(os, name)
    forkserver.CAN_FORK, sys.modules["fcntl"] = False, None


def test_evaluate_works_without_linux_and_train_says_that_it_needs_it(trained, tiny):
    cli("evaluate", f"checkpoint={trained['ndmal']}", "output=out", setup=as_on_windows).succeeded()
    assert read_json("out/results.json")["metrics"] == read_json(trained["ndmal"] / "results.json")["metrics"]
    cli(*tiny, *QUICK, setup=as_on_windows).refused("need Linux")


def test_a_run_says_when_no_validation_has_beaten_its_start(tiny):
    warning = "best.ckpt holds the untrained network"
    assert (
        warning in cli(*tiny, *QUICK, "+optimizer.maximize=true", "ema_half_life=0", "run_dir=worse").succeeded().output
    )
    assert warning not in cli(*tiny, *QUICK, "ema_half_life=0", "run_dir=better").succeeded().output
    scores = [float(row["val/psnr"]) for row in read_csv("better/metrics.csv") if row["val/psnr"]]
    assert scores[-1] > scores[0]
    assert [read_json(f"{run}/status.json")["best_step"] for run in ("worse", "better")] == [0, 2]


def test_a_command_that_has_loaded_the_compiler_ends_without_a_report_of_leaks():
    script = "from inpaintlab.cli import main; main(['status', 'nowhere']); import torch._dynamo"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.count("\n") == 1
