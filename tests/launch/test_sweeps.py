"""Ranks, launchers and studies."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import PLUGINS, QUICK, ROOT, Command, assert_same_run, cli, logged_step, read_csv, read_json, slow

from inpaintlab.launch.study_plan import plan_study

STUDIES = sorted(path.parent for path in ROOT.glob("experiments/*/study.yaml"))
TINY_STUDY = "size=tiny dataset=demo mask=large protocol=quick vgg=vgg16 image_size=32 batch_size=2 steps=2 seed=0"


def record_each_rank():
    """Has every rank write its weights at the end, and the sizes that it reduced."""
    import torch.distributed as dist

    from inpaintlab.training.callbacks.intervals import Intervals

    sizes, all_reduce = [], dist.all_reduce
    dist.all_reduce = lambda tensor, *rest, **named: sizes.append(tensor.numel()) or all_reduce(tensor, *rest, **named)

    def on_train_end(self, trainer, module):
        state = {key: value.contiguous() for key, value in module.state_dict().items()}
        save_file(state, f"rank{trainer.global_rank}-of-{trainer.world_size}.safetensors")
        Path("sizes.json").write_text(json.dumps(sizes)) if trainer.global_rank else None

    Intervals.on_train_end = on_train_end


@pytest.mark.parametrize(("model", "discriminator"), [slow("mswtn", "stylegan2"), ("ndmal", "patchgan")])
def test_two_ranks_agree_and_match_one_process(tiny, model, discriminator):
    # Adam would blow the rounding of a near-zero gradient up to a whole step.
    options = (
        f"model={model}",
        f"discriminator={discriminator}",
        "batch_size=8",
        "adversarial.r1_gamma=1",
        "+optimizer.eps=1e-3",
    )
    for devices in (1, 2):
        cli(*tiny, *options, f"devices={devices}", f"run_dir=on{devices}", setup=record_each_rank).succeeded()
    alone, first, second = (load_file(f"rank{name}.safetensors") for name in ("0-of-1", "0-of-2", "1-of-2"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone, rtol=0, atol=2e-5)
    networks = [
        sum(v.numel() for k, v in first.items() if k.startswith(name)) for name in ("generator", "discriminator")
    ]
    assert [size for size in read_json("sizes.json") if size > 1000] == networks * 4

    cli(*tiny, *options, "devices=1", "run_dir=on2", "steps=6").succeeded()
    cli(*tiny, *options, "devices=2", "run_dir=on1", "steps=6").succeeded()
    torch.testing.assert_close(
        load_file("on1/weights.safetensors"), load_file("on2/weights.safetensors"), rtol=0, atol=5e-5
    )


@pytest.mark.parametrize("launcher", ["basic", slow("joblib"), slow("submitit_local")])
def test_a_failed_cell_leaves_the_others_and_a_second_sweep_does_only_what_is_missing(tiny, launcher):
    command = [
        *tiny,
        "-m",
        "--config-dir",
        PLUGINS,
        "model=troublesome",
        "devices=2",
        f"hydra/launcher={launcher}",
        "run_dir=runs",
    ]
    cli(*command, "model.trouble=crash,none").refused("killed by SIGKILL")
    (finished,) = Path("runs").glob("troublesome-tiny-basic-folder-large-seed0-*/results.json")
    written = finished.stat().st_mtime_ns
    cli(*command, "model.trouble=none,noise" if launcher == "basic" else "model.trouble=none").succeeded()
    assert finished.stat().st_mtime_ns == written
    assert len(list(Path("runs").glob("*/results.json"))) == (2 if launcher == "basic" else 1)


def test_cells_with_bad_settings_do_not_stop_the_others(tiny):
    cli(*tiny, "-m", "ablation=ndmal_no_deform,none", "steps=2,3", "run_dir=runs").refused("ablation=ndmal_no_deform")
    assert sorted(read_json(path)["step"] for path in Path("runs").glob("*/status.json")) == [2, 3]


@pytest.mark.parametrize("launcher", ["basic", slow("joblib")])
def test_sigterm_saves_the_running_cells_and_ends_the_sweep(tiny, launcher):
    sweep = Command(*tiny, "-m", "seed=0,1", "steps=100000", f"hydra/launcher={launcher}", "run_dir=runs")
    running = 1 if launcher == "basic" or os.cpu_count() == 1 else 2
    sweep.wait_until(lambda: sum(logged_step(run) > 1 for run in Path("runs").glob("mswtn*")) == running)
    sweep.signal(signal.SIGTERM)
    assert sweep.finish().refused("SIGTERM").code == 143
    states = [read_json(path) for path in Path("runs").glob("*/status.json")]
    assert [(status["state"], status["step"] > 1) for status in states] == [("interrupted", True)] * running


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.name)
def test_every_shipped_study_composes_at_full_and_at_tiny_size(study, monkeypatch):
    for name in ("PLACES365", "CELEBAHQ", "NVIDIA_MASKS", "QD_IMD", "PHOTOS"):
        monkeypatch.setenv(name, f"/data/{name.lower()}")
    full, small = plan_study(study, ["seed=0"], None), plan_study(study, TINY_STUDY.split(), None)
    assert len(full.first) > 1 and all(job.settings.study == study.name for job in full.first)
    assert {job.settings.steps for job in small.first + small.fine_tuned} == {2}


def test_a_study_runs_through_to_its_report():
    command = (
        "study",
        ROOT / "experiments/mswtn_ablation",
        *TINY_STUDY.split(),
        "recipe=basic",
        "test_images=4",
        "val_images=2",
    )
    assert cli(*command, "--dry-run").succeeded().output.count("missing") == 4 and not Path("runs").exists()
    cli(*command, "image_size=40").refused("Nothing was launched", "multiple of 16")
    assert not Path("runs").exists()
    cli(*command).succeeded()
    rows = [row["row"] for row in read_csv("runs/mswtn_ablation/report/report.csv") if row["metric"] == "psnr"]
    assert rows == ["mswtn", *(f"mswtn ablation=mswtn_{name}" for name in ("single_window", "no_psa", "no_smu"))]
    assert cli(*command, "--dry-run").output.count("finished") == 4

    (next(Path("runs/mswtn_ablation").glob("*no_psa*"))).rename("elsewhere")
    assert "| missing |" in cli("report", "runs", "-o", "out").succeeded().output


def test_a_study_fine_tunes_and_scores_baselines():
    study = {
        "question": "?",
        "baselines": ["mean"],
        "grids": [{"sweep": ["recipe=reconstruction"], "then": ["recipe=basic"]}],
    }
    Path("study.yaml").write_text(json.dumps(study))
    cli("study", ".", *TINY_STUDY.split(), "seed=0,1", "test_images=3", "val_images=2", "run_dir=out").succeeded()
    rows = [(row["row"], row["seeds"]) for row in read_csv("out/report/report.csv") if row["metric"] == "psnr"]
    assert rows == [("mean", "1"), ("mswtn recipe=reconstruction", "2"), ("mswtn recipe=basic", "2")]
    first, then = (
        read_csv(next(Path("out").glob(f"*{name}*seed1*/metrics.csv"))) for name in ("reconstruction", "basic")
    )
    assert then[0]["val/psnr"] == first[-1]["val/psnr"]


@pytest.mark.slow
def test_two_nodes_under_torchrun(tiny):
    """Needs root and iproute2. The host's name leads to no address at which the other node could reach it."""
    nodes = [f"inpaint{os.getpid() % 10_000}{side}" for side in "ab"]
    setup = [f"netns add {node}" for node in nodes]
    setup += [f"link add link0 netns {nodes[0]} type veth peer name link0 netns {nodes[1]}"]
    for host, node in enumerate(nodes, start=1):
        setup += [
            f"-n {node} addr add 10.213.0.{host}/24 dev link0",
            f"-n {node} link set link0 up",
            f"-n {node} link set lo up",
        ]
    try:
        for line in setup:
            subprocess.run(["ip", *line.split()], check=True)
        torchrun = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nnodes=2",
            "--nproc-per-node=1",
            "--master-addr=10.213.0.1",
        ]
        agents = [
            subprocess.Popen(
                [
                    "ip",
                    "netns",
                    "exec",
                    node,
                    *torchrun,
                    f"--node-rank={rank}",
                    "-m",
                    "inpaintlab",
                    *tiny,
                    "run_dir=nodes",
                ],
            )
            for rank, node in enumerate(nodes)
        ]
        assert [agent.wait(400) for agent in agents] == [0, 0]
    finally:
        for node in nodes:
            subprocess.run(["ip", "netns", "delete", node])
    cli(*tiny, "devices=2", "run_dir=local").succeeded()
    assert_same_run("nodes", "local")
    assert "nodes: 2" in Path("nodes/config.yaml").read_text()


@pytest.mark.parametrize("more", [[], ["+optimizer.weight_decay=0.1"], ["micro_batch_size=1", "batch_size=4"]], ids=str)
def test_a_parameter_that_some_steps_leave_unused_moves_alike_on_one_rank_and_on_two(tiny, more):
    routed = "model._target_=troublesome.Routed", "~model.trouble", "steps=6", "ema_half_life=0", *more
    for devices in (1, 2):
        cli(*tiny, *QUICK, *routed, f"devices={devices}", f"run_dir=on{devices}").succeeded()
    torch.testing.assert_close(*(load_file(f"on{devices}/weights.safetensors") for devices in (1, 2)))
