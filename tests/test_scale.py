"""The paths that large inputs take give what the plain ones give."""

import io
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, cli, read_csv

from inpaintlab import progress
from inpaintlab.launch.plan import Planner
from inpaintlab.metrics import names, tiles
from inpaintlab.metrics.lpips import LPIPS
from inpaintlab.metrics.pixel import pixel_metrics
from inpaintlab.metrics.texture import HoleVectors
from inpaintlab.reporting.compute import compute_of
from inpaintlab.reporting.gather import gather


def whole_and_tiled(work, side, *shape):
    torch.manual_seed(0)
    (output, target), mask = torch.rand(2, 1, 3, *shape), torch.ones(1, 1, *shape)
    mask[..., : shape[0] // 3, :] = 0
    whole = work(output, target, mask)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "SIDE", side)
        return whole, work(output, target, mask)


@given(st.integers(11, 90), st.integers(11, 90))
def test_pixel_metrics_do_not_depend_on_the_tiles(height, width):
    both = whole_and_tiled(lambda *images: pixel_metrics(*images, names.PIXEL), 16, height, width)
    torch.testing.assert_close(*both, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("shape", [(17, 421), (390, 19)])
def test_lpips_and_texture_do_not_depend_on_the_tiles(shape):
    lpips, vectors = LPIPS("vgg16", {}), HoleVectors({})
    torch.testing.assert_close(*whole_and_tiled(lambda *images: lpips(*images[:2]), 128, *shape), rtol=1e-5, atol=0)
    whole, tiled = whole_and_tiled(lambda *images: vectors(*images)[0].products, 128, *shape)
    assert whole[0, 0, 0] == tiled[0, 0, 0] > 0 and (whole - tiled).norm() < 1e-5 * whole.norm()


def test_lpips_skips_only_the_tiles_that_see_no_change(monkeypatch):
    torch.manual_seed(0)
    lpips, target, passes = LPIPS("vgg16", {}), torch.rand(1, 3, 16, 640), []
    output = target.clone()
    output[..., 100:120] = 0  # In the first tile, and in the second one's margin.
    whole = lpips(output, target)
    monkeypatch.setattr(tiles, "SIDE", 128)
    lpips.features.register_forward_hook(lambda *_: passes.append(1))
    torch.testing.assert_close(lpips(output, target), whole, rtol=1e-4, atol=0)
    assert len(passes) == 2 * 2 and lpips(target, target) == 0


def test_a_sweep_planned_by_several_processes_keeps_its_order_its_errors_and_one_time(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    planner = Planner("train")
    plan = planner.plan(planner.read(["seed=range(-1,44)", "study=${now:%f}"], multirun=True))
    assert [(job.settings.seed, job.hydra["job"]["num"]) for job in plan.jobs] == [(n, n + 1) for n in range(44)]
    assert len({job.settings.study for job in plan.jobs}) == 1
    assert len(plan.problems) == 1 and plan.problems[0].startswith("seed=-1: ")


def test_a_log_gets_a_line_of_progress_only_for_slow_work(monkeypatch):
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    list(progress.bar(range(5), "quick"))
    monkeypatch.setattr(progress, "PATIENCE", 0.01)
    for _ in progress.bar(range(3), "slow"):
        time.sleep(0.15)
    with progress.waiting("uncounted"):
        while "uncounted" not in log.getvalue():
            time.sleep(0.05)
    assert [line[:10] for line in log.getvalue().split("\n")] == ["slow: 1/3,", "uncounted:", ""]


@pytest.mark.parametrize("chosen", [{}, {"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "7"}])
def test_commands_limit_spinning_before_torch_is_loaded_unless_the_user_has_chosen(chosen):
    code = (
        "import os, sys, inpaintlab.cli as cli; cli.set_up_process('cpu');"
        "assert 'torch' not in sys.modules; print(os.environ.get('GOMP_SPINCOUNT'))"
    )
    plain = {key: value for key, value in os.environ.items() if key not in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")}
    count = subprocess.check_output([sys.executable, "-c", code], env=plain | chosen, text=True).strip()
    assert count == chosen.get("GOMP_SPINCOUNT", "None") if chosen else 0 < int(count) < 300_000


def test_a_report_counts_the_compute_of_every_stage_and_shares_the_cases(photos):
    command = "train", *QUICK, "dataset=folder", f"dataset.root={photos}"
    cli(*command, "run_dir=runs/a").succeeded()
    cli(*command, "run_dir=runs/b", "init_from=runs/a", "steps=3").succeeded()
    spent = [sum(2 / float(row["images_per_second"]) for row in read_csv(f"runs/{run}/timing.csv")) for run in "ab"]
    first, second = gather([Path("runs")]).results
    assert compute_of(first) == (pytest.approx(spent[0] / 60), "core-minutes")
    assert compute_of(second).minutes == pytest.approx(sum(spent) / 60)
    assert first.per_image.cases is second.per_image.cases
    assert "core-minutes" in cli("report", "runs", "-o", "report").succeeded().output
    Path("runs/a/timing.csv").unlink()
    assert compute_of(second) is None
