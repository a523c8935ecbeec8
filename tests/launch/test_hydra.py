"""What a Hydra user types is honoured or refused."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from support import PLUGINS, QUICK, Command, choices, cli, logged_step, psnr_rows, read_csv, read_json, slow

from inpaintlab.config.overrides import grid, read_overrides
from inpaintlab.config.resolve import escaped
from inpaintlab.launch.plan import Planner

GLOBAL = "# @package _global_\n"


@pytest.fixture
def train(photos):
    """A quick command with a config folder that the test may fill."""
    shutil.copytree(PLUGINS / "model", "conf/model")
    return ["train", *QUICK, "-cd", "conf", "dataset=folder", f"dataset.root={photos}"]


def write(name, text, header=GLOBAL):
    path = Path("conf", f"{name}.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else (header + text).encode())


def shown(*command):
    """Each cell's settings."""
    return list(yaml.safe_load_all(cli(*command, "--cfg").succeeded().output))


def finished(parent="runs"):
    return sorted(path.parent for path in Path(parent).rglob("results.json"))


def test_the_smoke_experiment_trains_a_gan_with_no_data_or_download():
    cli("train", "experiment=smoke", "run_dir=run", env={"HF_HUB_OFFLINE": "1", "HF_HOME": "nowhere"}).succeeded()
    assert read_json("run/status.json")["state"] == "finished"
    assert "loss/discriminator" in Path("run/metrics.csv").read_text()


@pytest.mark.parametrize("choice", ["experiment=mine", "+experiment=mine"])
def test_an_experiment_brings_its_own_sweep_and_the_command_line_wins(train, choice):
    write("experiment/mine", "zoom: 2\nhydra: {sweeper: {params: {seed: '0,1', optimizer.lr: 'choice(0.1,0.2)'}}}")
    cells = shown(*train, "-m", choice)
    assert [(cell["seed"], cell["optimizer"]["lr"], cell["zoom"]) for cell in cells] == [
        (seed, lr, 2) for seed in (0, 1) for lr in (0.1, 0.2)
    ]
    cli(*train, "-m", choice, "seed=7").succeeded()
    assert [run.name.partition("-seed")[2][:-9] for run in finished()] == ["7-optimizer.lr0.1", "7-optimizer.lr0.2"]
    cli(*train, choice).refused("seed=0,1", "Add -m")


def test_swept_experiments_each_bring_their_own_sweep_and_a_mode_stands_for_the_flag(train):
    write("experiment/a", "hydra: {mode: MULTIRUN, sweeper: {params: {seed: '1,2'}}}")
    write("experiment/b", "hydra: {sweeper: {params: {seed: 'range(3,6)'}}}")
    assert [cell["seed"] for cell in shown(*train, "experiment=a")] == [1, 2]
    assert [cell["seed"] for cell in shown(*train, "-m", "experiment=glob([a,b])")] == [1, 2, 3, 4, 5]


def test_experiments_that_differ_only_in_length_or_callbacks_keep_a_folder_each():
    write("experiment/short", "steps: 2")
    write("experiment/long", "steps: 4")
    write("experiment/stopped", "defaults: [override /callbacks: early_stopping]\nsteps: 4")
    cells = shown("train", "-m", "-cd", "conf", "experiment=short,long,stopped")
    assert len({cell["run_dir"] for cell in cells}) == 3


def test_a_cell_that_does_not_compose_leaves_the_others(train):
    outcome = cli(*train, "-m", "model=mswtn,typo,troublesome", "model.trouble=none")
    outcome.refused("no model named 'typo'", "model=mswtn: Unknown key model.trouble")
    assert [run.name.split("-")[0] for run in finished()] == ["troublesome"]


def test_hydras_folders_are_the_runs_folders(train, photos):
    cli(*train, "hydra.run.dir=a b/é=(1),x").succeeded()
    cli(
        *train, "-m", "seed=0,1", "hydra.sweep.dir=named", "hydra.sweep.subdir=${hydra.job.num}_seed${seed}"
    ).succeeded()
    cli(*train, "-m", "hydra.sweep.dir=hashed").succeeded()
    cli("evaluate", "baseline=mean", f"images={photos}/val", "hydra.run.dir=scores").succeeded()
    names = [str(run).partition("/troublesome")[0] for run in finished(".")]
    assert names == ["a b/é=(1),x", "hashed", "named/0_seed0", "named/1_seed1", "scores"]
    assert not Path("runs").exists()

    write("experiment/dated", "hydra: {run: {dir: 'out/${now:%Y}'}, sweep: {dir: 'out/${now:%H%M%S%f}'}}")
    assert Path(shown(*train, "experiment=dated")[0]["run_dir"]).name.isdecimal()
    assert Path(shown(*train, "experiment=dated", "run_dir=typed")[0]["run_dir"]).name == "typed"
    assert len({Path(cell["run_dir"]).parent for cell in shown(*train, "experiment=dated", "-m", "seed=0,1")}) == 1


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("run_dir=a hydra.run.dir=b", ["run_dir=a", "hydra.run.dir=b", "Keep one"]),
        ("-m hydra.run.dir=a", ["hydra.run.dir", "Use hydra.sweep.dir"]),
        ("hydra.sweep.dir=a", ["hydra.sweep.dir", "without -m"]),
        ("hydra.sweep.subdir=a", ["hydra.sweep.subdir", "without -m"]),
        ("-m hydra/sweeper=optuna monitor=choice(l1)", ["compares psnr"]),
        ("-m seed=0,1 hydra.sweep.subdir=same", ["two cells"]),
        ("hydra/sweeper=optuna", ["hydra/sweeper=optuna", "-m"]),
        ("-m optimizer.lr=interval(0.1,0.2)", ["needs hydra/sweeper=optuna"]),
        ("-m hydra/sweeper=optuna hydra.sweeper.storage=sqlite:///a.db", ["sqlalchemy<2"]),
        ("-m seed=range(100000000000)", ["10,000 cells"]),
        ("-m mask=glob(nothing*)", ["matches no option"]),
        ("experiment=nothing", ["no experiment named 'nothing'", "smoke"]),
        ("trainer.max_steps=3", ["trainer.max_steps is refused", "`steps`"]),
        ("+model.place=${hydra:runtime.output_dir}", ["model.place", "Name the folder"]),
        ("hydra.launcher.n_jobs=2", ["Unknown key hydra.launcher.n_jobs"]),
    ],
)
def test_what_cannot_be_honoured_is_refused(train, overrides, words):
    cli(*train, *overrides.split()).refused(*words)
    assert [path.name for path in Path().iterdir()] == ["conf"]


@pytest.mark.slow
def test_an_experiment_chooses_the_launcher(train):
    write("experiment/mine", "defaults: [override /hydra/launcher: joblib]\nhydra: {launcher: {n_jobs: 2, verbose: 1}}")
    assert "LokyBackend with 2" in cli(*train, "-m", "experiment=mine", "seed=0,1").succeeded().output
    assert len(finished()) == 2


def submitted(*command):
    """The options with which sbatch was called."""
    for name in ("sbatch", "srun", "sinfo", "scontrol"):
        Path("bin").mkdir(exist_ok=True)
        Path("bin", name).write_text('#!/bin/sh\ncp "$1" submitted.sh; echo queue closed >&2; exit 1\n')
        Path("bin", name).chmod(0o755)
    cli(*command, env={"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}"}).refused("queue closed")
    lines = [line.removeprefix("#SBATCH --") for line in Path("submitted.sh").read_text().splitlines()]
    return dict(line.split("=", 1) for line in lines if "=" in line)


def test_an_experiment_chooses_the_cluster_and_a_sites_values_stay(train):
    gpus = "accelerator=auto", "devices=2"
    write("experiment/mine", "defaults: [override /cluster: slurm]")
    asked = submitted(*train, *gpus, "experiment=mine")
    assert (asked["cpus-per-task"], asked["gpus-per-node"], asked["time"]) == ("16", "2", "1440")

    write(
        "cluster/site", "defaults: [slurm, _self_]\nhydra: {launcher: {cpus_per_task: 12, gres: 'gpu:a100:${devices}'}}"
    )
    asked = submitted(*train, *gpus, "-m", "seed=0,1", "cluster=site", "hydra.launcher.partition=short")
    assert (asked["cpus-per-task"], asked["gres"], asked["partition"]) == ("12", "gpu:a100:2", "short")
    assert "gpus-per-node" not in asked and "--gpu-bind" not in Path("submitted.sh").read_text()

    submitted(*train, *gpus, "cluster=slurm", "hydra.launcher.gpus_per_task=1")
    assert "--gpu-bind=none" in Path("submitted.sh").read_text()  # NCCL needs each rank to see its neighbours.

    write("experiment/plain", "cluster: slurm")
    cli(*train, "experiment=plain").refused("cluster: slurm", "override /cluster: slurm")


def test_a_value_that_equals_hydras_default_is_still_the_users():
    def launcher(*overrides):
        return Planner("train", "conf").one(overrides).launcher.options

    write(
        "experiment/mine", "defaults: [override /hydra/launcher: submitit_local]\nhydra: {launcher: {timeout_min: 60}}"
    )
    assert launcher("experiment=mine")["timeout_min"] == 60 < launcher("hydra/launcher=submitit_local")["timeout_min"]
    assert launcher("hydra/launcher=submitit_slurm")["max_num_timeout"] == 1000
    assert launcher("cluster=slurm", "hydra.launcher.max_num_timeout=0")["max_num_timeout"] == 0


def test_an_experiments_ablation_is_labelled(train):
    write("experiment/one", "defaults: [override /ablation: ndmal_no_deform]")
    write("experiment/two", "defaults: [override /ablation: [ndmal_no_deform, ndmal_no_nested]]")
    (both,) = shown(*train, "model=ndmal", "experiment=two")
    assert both["labels"]["ablation"] == "ndmal_no_deform+ndmal_no_nested" and not both["model"]["nested"]
    cli(*train, "model=ndmal", "-m", "experiment=one", "ablation=none").succeeded()
    cli(*train, "model=ndmal", "-m", "experiment=one").succeeded()
    cli("report", "runs", "-o", "out").succeeded()
    assert set(psnr_rows("out")) == {"ndmal", "ndmal ablation=ndmal_no_deform"}
    assert len(list(Path("runs").glob("*-ndmal_no_deform-seed0-*"))) == 1


@pytest.mark.parametrize("mode", [[], ["-m"]], ids=["run", "multirun"])
def test_hydras_interpolations_job_settings_and_callbacks(train, mode):
    watcher = "{_target_: observers.Surroundings, path: '${hydra:runtime.output_dir}/seen.json', model: '${study}'}"
    job, callbacks = "{env_set: {MARKER: 'seed ${seed}'}}", "{a: {_target_: observers.Events}}"
    hydra = f"{{job: {job}, output_subdir: .hydra, callbacks: {callbacks}}}"
    write("experiment/mine", f"study: ${{hydra:runtime.choices.model}}\ncallbacks: {{w: {watcher}}}\nhydra: {hydra}")
    cli(*train, *mode, "experiment=mine", "seed=3").succeeded()
    (run,) = finished()
    seen = {"cwd": str(Path.cwd()), "output_dir": str(run.resolve()), "marker": "seed 3", "model": "troublesome"}
    assert read_json(run / "seen.json") == seen
    assert "seed=3" in (run / ".hydra/overrides.yaml").read_text()
    returned = f"3 {read_json(run / 'results.json')['metrics']['psnr']}"
    assert Path("events.txt").read_text().splitlines() == ["multirun" if mode else "run", returned]


def test_hydras_job_logging_takes_the_consoles_place(train):
    output = cli(*train, "hydra/job_logging=default", "hydra.job.name=mine", "run_dir=run").succeeded().output
    assert output.count("Starting") == output.count("[INFO] - Starting") == 1
    assert "Starting" in Path("run/mine.log").read_text()


def test_globs_sweep_over_our_options_and_the_users(train):
    write("mask/lama_mine", "_target_: inpaintlab.masks.Centre", header="")
    masks = [cell["labels"]["mask"] for cell in shown(*train, "-m", "mask=glob(lama*,exclude=*thin)")]
    assert masks == ["lama_medium", "lama_mine", "lama_thick"]
    assert [cell["labels"]["model"] for cell in shown("train", "-m", "model=glob(*)")] == choices("model")


@pytest.mark.parametrize("command", ["train", "evaluate", "check", "benchmark"])
def test_help_and_cfg_work_before_anything_is_set(train, command):
    write("experiment/mine", "")
    text = cli(command, "-cd", "conf", "--help").succeeded().output
    assert all(
        line in text
        for line in ("--multirun", "experiment: mine, smoke", "model: lama, mswtn, ndmal, net, troublesome")
    )
    assert "batch_size: 3" in cli(command, "batch_size=3", "dataset=folder", "--cfg", "job").succeeded().output


def test_info_resolve_and_the_other_flags(train):
    assert "model/troublesome" in cli(*train, "--info", "defaults").succeeded().output
    assert all(
        word in cli(*train, "--info").succeeded().output for word in ("Installed Hydra Plugins", "Defaults Tree")
    )
    assert "hydra/launcher: basic, joblib" in cli("train", "--hydra-help").succeeded().output
    assert "width: 16" in cli("train", "size=small", "--cfg", "job", "--resolve", "-p", "discriminator").output
    assert "width: ${size" in cli("train", "--cfg", "all").output
    assert "${size" not in cli("train", "--cfg", "all", "--resolve").succeeded().output
    assert "SlurmLauncher" in cli("train", "cluster=slurm", "--cfg", "hydra").succeeded().output
    write("mine", "defaults: [train, _self_]\nzoom: 3", header="")
    assert shown(*train, "-cn", "mine")[0]["zoom"] == 3
    cli("train", "--resolve").refused("--cfg")
    cli("train", "stesp=3", "--cfg").refused("Did you mean steps")
    assert not Path("runs").exists()


def test_tab_completion_in_bash(train):
    write("experiment/mine", "")
    expected = {
        "st": "study status",
        "train mod": "model. model= model_size= module.",
        "train -cd conf experiment=": "experiment=mine experiment=smoke",
        "train -m seed=0,1 experiment=smoke model.he": "model.heads=",
        "evaluate check": "checkpoint=",
    }
    script = 'eval "$(inpaintlab -sc install=bash)"\n'
    for line in expected:
        script += f"COMP_LINE='inpaintlab {line}' COMP_CWORD={len(line.split())} hydra_bash_completion\n"
        script += 'echo "${COMPREPLY[*]}"\n'
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=environment, text=True).splitlines() == [
        *expected.values()
    ]


@pytest.mark.parametrize(
    "header",
    [
        "# Mine\n# @package _global_\n",
        "---\n# @package _global_\n",
        "%YAML 1.1\n--- # @package _global_\n",
        "\ufeff# @package _global_\r\n",
        "# @author A. N. Other\n" + "# licence\n" * 99 + "\n#@package  _global_  # at the root\n",
    ],
    ids=["comment", "dashes", "directive", "windows", "licence"],
)
def test_the_package_line_is_found_where_people_put_it(header):
    write("experiment/mine", "zoom: 3\n", header)
    assert Planner("train", "conf").one(["experiment=mine"]).settings.zoom == 3


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ((GLOBAL + "# café\nzoom: 3").encode("latin-1"), ["mine.yaml", "not UTF-8", "line 2"]),
        ((GLOBAL + "zoom: 3").encode("utf-16"), ["mine.yaml", "not UTF-8"]),
        ((GLOBAL + "zoom: [3").encode(), ["mine.yaml", "line 2"]),
        ((GLOBAL + "zoom: 3\nzoom: 4").encode(), ["mine.yaml", "duplicate key zoom"]),
        (b"zoom: 3\n# @package _global_", ["mine.yaml", "above the first setting"]),
        (b"zoom: 3", ["experiment=mine", "# @package _global_"]),
    ],
)
def test_a_bad_config_file_is_named(train, content, words):
    write("experiment/mine", content)
    cli(*train, "experiment=mine").refused(*words)


@pytest.mark.parametrize(
    "launcher", [["hydra/launcher=basic"], slow(["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"])]
)
def test_a_queued_cell_ignores_later_edits(train, launcher):
    write("experiment/mine", "zoom: 2")
    sweep = Command(*train, "-m", "experiment=mine", "seed=0,1,2", *launcher, env={"NAP_SECONDS": "0.2"})
    sweep.wait_until(lambda: list(Path("runs").glob("*/status.json")))
    write("experiment/mine", "zoom: 3")
    shutil.rmtree("conf/model")
    assert not any(logged_step(run) for run in Path("runs").glob("*seed2*"))
    sweep.finish().succeeded()
    assert [yaml.safe_load((run / "config.yaml").read_text())["zoom"] for run in finished()] == [2, 2, 2]


def test_optuna_seeks_the_best_score_and_a_repeated_search_trains_only_new_trials(train):
    search = [*train, "-m", "hydra/sweeper=optuna", "optimizer.lr=interval(0.0001,0.1)", "run_dir=out"]
    assert cli(*search, "hydra.sweeper.n_trials=3").succeeded().output.count("Starting") == 3
    output = cli(*search, "hydra.sweeper.n_trials=4").succeeded().output
    assert output.count("Starting") == 1 and "Best parameters" in output
    scores = {read_json(run / "results.json")["metrics"]["psnr"]: run for run in finished("out")}
    best = yaml.safe_load(Path("out/optimization_results.yaml").read_text())
    assert len(scores) == 4 and best["best_value"] == max(scores)
    assert f"-optimizer.lr{best['best_params']['optimizer.lr']:.6g}-" in scores[max(scores)].name


def test_a_search_from_an_experiment_outlives_bad_trials(train):
    sweeper = "{params: {model.trouble: 'crash,none', batch_size: '0,2'}, n_trials: 6}"
    groups = "[override /hydra/sweeper: optuna, override /hydra/sweeper/sampler: random]"
    write("experiment/search", f"defaults: {groups}\nmonitor: l1\nhydra: {{mode: MULTIRUN, sweeper: {sweeper}}}")
    cli(*(word for word in train if word != "batch_size=2"), "experiment=search").refused("SIGKILL", "batch_size=0")
    (run,) = finished()
    best = yaml.safe_load(Path("runs/optimization_results.yaml").read_text())
    assert best["best_value"] == read_json(run / "results.json")["metrics"]["l1"]
    cli(*train, "experiment=search", "steps=0").refused("No trial has a score", "steps=0")


def test_a_search_keeps_its_monitor_and_folder_when_an_override_fits_only_the_swept_choices(train):
    search = "-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "monitor=l1", "run_dir=out"
    cli(*train, *search, "model=choice(troublesome)", "model.trouble=none", "zoom=interval(1.0,2.0)").succeeded()
    scores = [read_json(run / "results.json")["metrics"]["l1"] for run in finished("out")]
    assert yaml.safe_load(Path("out/optimization_results.yaml").read_text())["best_value"] == min(scores) < max(scores)


def test_a_benchmark_takes_no_launcher():
    cli("benchmark", "cluster=slurm").refused("times this machine")


def test_new_folders_show_their_swept_values_and_a_sweep_over_more_keys_keeps_them(train):
    cli(*train, "-m", "optimizer.lr=0.001,0.01").succeeded()
    output = cli(*train, "-m", "optimizer.lr=0.001,0.01", "model.trouble=none,noise").succeeded().output
    assert output.count("Starting") == 2
    assert {run.name.partition("seed0-")[2][:-9] for run in finished()} == {
        *("optimizer.lr0.001", "optimizer.lr0.001-model.trouble_noise"),
        *("optimizer.lr0.01", "optimizer.lr0.01-model.trouble_noise"),
    }


@pytest.mark.parametrize(
    "axis", ["pretrained.vgg16=a/x.pth,b/x.pth", "checkpoint_minutes=1.0000001,1.0000002", "study=a b,a:b,a_b"]
)
def test_cells_whose_values_are_shortened_to_the_same_name_keep_a_folder_each(axis):
    cells = shown("train", "-m", axis)
    assert len({cell["run_dir"] for cell in cells}) == axis.count(",") + 1


def test_two_grids_share_a_common_cell_and_shipped_studies_are_found_by_name():
    Path("study.yaml").write_text("question: why\ngrids: [{sweep: ['zoom=1,2']}, {sweep: ['flip=true,false']}]")
    assert cli("study", ".", "--dry-run").succeeded().output.count("missing") == 3
    for name in ("demo", "experiments/demo"):
        assert cli("study", name, "--dry-run").succeeded().output.count("runs/demo/") == 2
    cli("study", "typo").refused("typo does not exist", "mswtn_ablation")


def test_a_fast_dev_run_in_a_sweep_leaves_no_cell(train):
    assert cli(*train, "-m", "seed=0,1", "trainer.fast_dev_run=true").succeeded().output.count("Nothing was saved") == 2
    assert not list(Path("runs").glob("[!.]*"))


@settings(max_examples=12)
@given(st.text(" =,()[]{}é#:\\'\"$a/", min_size=1, max_size=12), st.booleans())
def test_any_folder_name_needs_only_the_shells_quoting(text, multirun):
    name = "x" + text.replace("${", "$")
    (cell,) = grid(read_overrides([f"run_dir={name}"], multirun))
    assert Planner("train").compose(cell).settings.run_dir == str(Path(name).resolve())


@given(st.text("\\${}a", max_size=8))
def test_resolved_text_is_not_resolved_again(text):
    assert OmegaConf.to_container(OmegaConf.create(escaped({"key": [text]})), resolve=True) == {"key": [text]}


@pytest.mark.slow
def test_a_search_on_a_distance_between_sets_has_a_score(train):
    search = "-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", "zoom=interval(1.0,2.0)", "monitor=fd_dinov2"
    cli(*train, *search, "run_dir=out").succeeded()
    (run,) = finished("out")
    best = yaml.safe_load(Path("out/optimization_results.yaml").read_text())
    assert best["best_value"] == float(read_csv(run / "metrics.csv")[-1]["val/fd_dinov2_small"]) > 0
