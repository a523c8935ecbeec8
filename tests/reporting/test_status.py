"""Seeing a sweep: `status`, the reasons for failures, and the report's settings and curves."""

import base64
import json
import re
import shutil
import signal
from pathlib import Path

import pytest
from support import QUICK, ROOT, Command, cli, logged_step, read_csv, read_json


@pytest.fixture
def train(photos):
    return ["train", *QUICK, "dataset=folder", f"dataset.root={photos}"]


def status(*folders):
    """Each line, split at the header's columns."""
    header, *lines = cli("status", *folders).succeeded().output.splitlines()
    starts = {name: header.index(name) for name in header.split()}
    ends = [*list(starts.values())[1:], None]
    return [{name: line[start:end].strip() for (name, start), end in zip(starts.items(), ends)} for line in lines]


@pytest.mark.parametrize("devices", [1, 2])
def test_each_cell_shows_its_values_state_step_score_and_reason(train, devices):
    sweep = "-m", "model.trouble=none,crash,diverge", "steps=6", "checkpoint_every=2", f"devices={devices}"
    cli(*train, *sweep).refused("SIGKILL", "nan")
    crashed, diverged, good = status("runs")
    assert [cell["swept"] for cell in (crashed, good)] == ["model.trouble=crash", "model.trouble=none"]
    score = read_json(Path("runs", good["cell"], "results.json"))["metrics"]["psnr"]
    assert (good["state"], good["step"], good["score"], good["reason"]) == ("finished", "6/6", f"psnr {score:.4g}", "")
    assert (diverged["state"], diverged["step"]) == ("failed", "2/6") and "`l1` is nan" in diverged["reason"]
    assert crashed["state"] == "failed" and "killed by SIGKILL" in crashed["reason"]
    assert "killed by SIGKILL" in Path("runs", crashed["cell"], "train.log").read_text()
    assert "killed by SIGKILL" in cli("report", "runs", "-o", "out").output


def test_a_traceback_is_in_the_log_and_its_cause_in_the_status(train):
    assert cli(*train, "-m", "+callbacks.bad._target_=observers.Raising").code == 1
    (cell,) = status("runs")
    assert cell["state"] == "failed" and "on purpose" in cell["reason"]
    assert "in on_train_start" in Path("runs", cell["cell"], "train.log").read_text()


def test_running_waiting_and_killed_are_told_apart(train):
    sweep = Command(*train, "-m", "seed=0,1", "steps=100000", env={"NAP_SECONDS": "0.05"})
    sweep.wait_until(lambda: any(logged_step(run) > 1 for run in Path("runs").glob("*seed0*")))
    first, second = status("runs")
    sweep.signal(signal.SIGKILL, group=True)
    sweep.finish()
    assert (first["swept"], first["state"], second["state"]) == ("seed=0", "running", "waiting")
    assert int(first["step"].partition("/")[0]) > 1 and first["score"].startswith("psnr")
    assert [cell["state"] for cell in status("runs")] == ["killed", "waiting"]


def test_status_of_format_1_evaluations_and_damage():
    shutil.copytree(ROOT / "tests/stored/format1/left", "runs")
    Path("runs/cased/config.yaml").write_text("format_version: 1\n")
    assert [(cell["swept"], cell["state"]) for cell in status("runs/sweep")] == [
        ("seed=0", "finished"),
        ("seed=1", "interrupted"),
    ]
    cli("evaluate", "baseline=mean", "dataset=demo", "image_size=32", "max_images=2", "output=runs/mean").succeeded()
    cells = {cell["cell"]: cell for cell in status("runs")}
    assert cells["cased"]["state"] == "damaged" and cells["mean"]["score"].startswith("psnr")
    assert [cell["state"] for name, cell in cells.items() if name.startswith("study/mean")] == ["missing"]
    cli("status", "nowhere").refused("nowhere does not exist")


def test_the_report_shows_settings_parameters_and_the_gans_curves(train):
    cli(*train, "-m", "recipe=basic", "zoom=1,2").succeeded()
    text = cli("report", "runs", "-o", "out").succeeded().output
    row = next(line for line in text.partition("Settings")[2].splitlines() if "troublesome zoom=2" in line)
    cells = [cell.strip() for cell in row.split("|")]
    assert {"111", "Adam lr=0.001", "l1=1 adversarial=0.01", "zoom=2"} <= set(cells)

    def charts(output):
        found = re.findall(r"image/svg\+xml;base64,([^\"]+)", Path(output, "report.html").read_text())
        return [base64.b64decode(chart).decode() for chart in found]

    for title in ("Discriminator scores", "Gradient norms", "Learning rates"):
        (chart,) = (chart for chart in charts("out") if title in chart)
        assert chart.count("stroke-dasharray") == 2
    cli("report", ROOT / "tests/stored/format1/ndmal", "-o", "old").succeeded()
    assert charts("old") and not any("Gradient norms" in chart for chart in charts("old"))


@pytest.mark.parametrize("monitor", ["psnr", "l1"])
def test_json_has_each_cells_best_validation_and_sorts_by_it(train, monitor):
    cli(*train, "-m", "optimizer.lr=0.001,0.02,3", "steps=4", "val_every=1", f"monitor={monitor}").succeeded()
    cells = json.loads(cli("status", "runs", "--json", "--sort", "best").succeeded().output)
    better = max if monitor == "psnr" else min
    for cell in cells:
        scores = {
            int(row["step"]): float(row[f"val/{monitor}"]) for row in read_csv(Path(cell["folder"], "metrics.csv"))
        }
        assert (cell["best_step"], cell["best_score"]) == (better(scores, key=scores.get), better(scores.values()))
    best = [cell["best_score"] for cell in cells]
    assert best == sorted(set(best), reverse=monitor == "psnr") and {cell["best_step"] for cell in cells} != {4}
    assert {cell["swept"]["optimizer.lr"] for cell in cells} == {0.001, 0.02, 3}
    assert status("runs", "--sort", "best")[0]["best_val"] == f"{cells[0]['best_score']:.4g} at {cells[0]['best_step']}"
    cli(*train, "monitor=ssim", "run_dir=runs/other").succeeded()
    cli("status", "runs", "--sort", "score").refused("cannot be sorted")


def test_following_ends_with_the_run(train):
    run = Command(*train, "steps=1000000", "run_dir=run")
    run.wait_until(lambda: logged_step("run") > 2)
    following = Command("status", "run", "--follow", "--json")
    following.wait_until(lambda: b"running" in Path(following.log.name).read_bytes())
    run.signal(signal.SIGTERM)
    states = [json.loads(line)[0]["state"] for line in following.finish().succeeded().output.splitlines()]
    assert (states[0], states[-1]) == ("running", "interrupted")
