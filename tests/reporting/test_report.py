import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import cli, read_csv, read_json

from inpaintlab.reporting.statistics import compare


def test_one_seed_a_side_is_a_paired_t_interval():
    row, baseline = np.random.default_rng(0).normal(size=(2, 1, 30))
    low, high = stats.ttest_rel(row[0], baseline[0]).confidence_interval()
    difference = compare(row, baseline)
    assert (difference.mean - difference.margin, difference.mean + difference.margin) == pytest.approx((low, high))


def test_a_metric_of_whole_sets_gets_welchs_interval():
    row, baseline = np.array([[1.0], [2.0], [4.0]]), np.array([[0.0], [0.5]])
    low, high = stats.ttest_ind(row[:, 0], baseline[:, 0], equal_var=False).confidence_interval()
    assert compare(row, baseline).margin == pytest.approx((high - low) / 2)
    assert compare(row[:1], baseline[:1]).margin is None


def test_the_luck_of_seeds_is_seldom_called_a_difference():
    rng = np.random.default_rng(0)
    trials = (
        rng.normal(size=(400, 2, 3, 1)) + 0.3 * rng.normal(size=(400, 2, 3, 50)) + 5 * rng.normal(size=(400, 1, 1, 50))
    )
    assert np.mean([not compare(*trial).is_noise for trial in trials]) < 0.07
    assert np.mean([not compare(trial[0] + 6, trial[1]).is_noise for trial in trials]) > 0.9


def test_report_groups_seeds_keeps_protocols_apart_and_lists_failures(tiny, photos):
    cli(*tiny, "-m", "model=ndmal", "seed=0,1", "optimizer.lr=0.001,0.01", "run_dir=runs").succeeded()
    cli(*tiny, "-m", "image_size=40", "run_dir=runs").refused("multiple of 16")
    for name, size in (("same", 32), ("other", 24)):
        cli(
            "evaluate", "baseline=telea", f"images={photos}/val", f"image_size={size}", f"output=runs/{name}"
        ).succeeded()
    cli("report", "runs", "-o", "out", "--baseline", "telea", "--paper", "ndmal_table1").succeeded()

    psnr = [row for row in read_csv("out/report.csv") if row["metric"] == "psnr"]
    assert sorted(row["row"] for row in psnr) == [
        "ndmal optimizer.lr=0.001",
        "ndmal optimizer.lr=0.01",
        "telea",
        "telea",
    ]
    assert len({row["protocol_id"] for row in psnr}) == 2
    runs = [run for run in Path("runs").glob("ndmal-*") if "lr: 0.01\n" in (run / "config.yaml").read_text()]
    values = [read_json(run / "results.json")["metrics"]["psnr"] for run in runs]
    (row,) = (row for row in psnr if row["row"].endswith("0.01"))
    assert [float(row[key]) for key in ("mean", "deviation", "seeds", "n")] == pytest.approx(
        [np.mean(values), np.std(values, ddof=1), 2, 7]
    )

    text, page = Path("out/report.md").read_text(), Path("out/report.html").read_text()
    assert re.search(r"mswtn-\S+ \| failed: .*multiple of 16", text) and re.search(r"\| id \|.*image_size", text)
    assert "Compared with telea" in text and "worse" in text and "full model (reported) | 28.19" in text
    assert page.count("image/svg+xml") == 9 and all(
        url.startswith("data:") for url in re.findall(r'src="([^"]*)"', page)
    )
    cli("report", "runs", "-o", "out", "--baseline", "typo").refused("typo", "telea")


def test_names_stay_text(photos):
    name = r"=1+1 <script>&_$x$%|\input{a}"
    (shutil.copytree(photos / "val", Path("d")) / "v0.png").rename("d/=<img onerror=x>.png")
    cli("evaluate", "baseline=mean", "images=d", f"name={name}", "output=r").succeeded()
    cli("report", "r", "-o", "out").succeeded()
    page = Path("out/report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<img onerror" not in page
    assert r"\&\_\$x\$\%\textbar{}\textbackslash{}input\{a\}" in Path("out/report.tex").read_text()
    assert r"&lt;script&gt;&amp;\_\$x\$%\|" in Path("out/report.md").read_text()
    assert read_csv("out/report.csv")[0]["row"] == f"'{name}" and read_csv("r/per_image.csv")[0]["image"].startswith(
        "'="
    )


def test_nothing_to_report_is_an_error():
    cli("report", ".", "-o", "out").refused("no runs")
    cli("report", "typo", "-o", "out").refused("typo")
