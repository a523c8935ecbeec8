"""What W&B shows of runs, sweeps and evaluations. The real client talks to a stand-in server."""

import json
import os
import re
from pathlib import Path
from unittest import mock

import pytest
import yaml
from support import QUICK, ROOT, cli, read_csv, read_json
from wandb_account import assert_shows, sync_as_told, wandb_command
from wandb_server import KEY

from inpaintlab.config.loggers import WANDB
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch.plan import Planner
from inpaintlab.runs.record import Model, Run
from inpaintlab.tracking.contents import BestScores, seed_group
from inpaintlab.tracking.options import init_arguments, require_usable


@pytest.fixture
def quick(photos):
    return ["train", *QUICK, "dataset=folder", f"dataset.root={photos}", "logger=wandb"]


def planned(*words):
    planner = Planner("train")
    return planner.plan(planner.read(["experiment=smoke", "logger=wandb", *words], multirun=True)).jobs


def test_a_sweep_and_an_evaluation_are_worth_opening(server, quick):
    grid = "-m", "optimizer.lr=0.001,0.002", "seed=0,1", "logger.upload_weights=true", "run_dir=runs", "val_every=1"
    cli(*quick, *grid, "logger.tags=[2024,a]", env={"WANDB_SERVICE": "3-1-unix-/of/the/login/node"}).succeeded()
    folders = sorted(Path("runs").glob("troublesome*"), key=lambda path: (path.name.split("lr")[1][:5], path.name))
    runs = [assert_shows(server, folder) for folder in folders]
    assert len(server.runs) == len(runs) == 4
    assert all(f"seed{run.config['seed']}-optimizer.lr{run.config['optimizer']['lr']}" in run.name for run in runs)
    (group,) = {run.fields["groupName"] for run in runs}
    assert group.startswith("optimizer.lr+seed-")
    seeds = [run.config["seed_group"] for run in runs]
    assert seeds[0] == seeds[1] != seeds[2] == seeds[3]
    assert not [path for path in Path("runs").rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]

    run, folder = runs[0], folders[0]
    assert (run.fields["project"], run.fields["jobType"], run.fields["tags"]) == ("inpaintlab", "train", ["2024", "a"])
    assert run.summary["parameters"] == 4 * 3 * 3 * 3 + 3
    assert (run.summary["best/step"], run.summary["best/psnr"]) in run.column("val/psnr")
    assert run.summary["best/l1"] == min(score for _, score in run.column("val/l1"))
    assert "step 2  psnr" in run.console and b"Starting" in run.files["train.log"]
    assert run.files[run.history[2]["samples"]["path"]] == (folder / "samples/step-000000002.png").read_bytes()
    (weights,) = (artifact for artifact in run.artifacts if artifact["artifactTypeName"] == "model")
    assert weights["files"]["weights.safetensors"] == (folder / "weights.safetensors").read_bytes()
    metadata, results = json.loads(weights["metadata"]), read_json(folder / "results.json")
    assert (metadata["step"], metadata["metrics"], metadata["seed"]) == (2, results["metrics"], 0)
    assert_has_pictures(run, folder)

    evaluate = (
        "evaluate",
        f"checkpoint={folder}",
        "allow_class=troublesome.Troublesome",
        "logger=wandb",
        "output=scored",
    )
    for _ in range(2):
        cli(*evaluate).succeeded()
    (scored,) = (other for other in server.runs.values() if other not in runs)
    assert (scored.name, scored.fields["jobType"], scored.ends) == ("scored", "evaluate", [0, 0])
    assert scored.summary["test/psnr"] == read_json("scored/results.json")["metrics"]["psnr"]
    assert (scored.config["trained_run"], scored.config["seed_group"]) == (run.fields["name"], seeds[0])
    assert_has_pictures(scored, Path("scored"))


def assert_has_pictures(run, folder):
    table = json.loads(run.files[run.summary["test/pictures"]["path"]])
    rows = [dict(zip(table["columns"], row)) for row in table["data"]]
    scores = {case["image"]: float(case["psnr"]) for case in read_csv(folder / "per_image.csv")}
    assert {row["kind"] for row in rows} == {"first", "worst"}
    assert all(row["psnr"] == scores[row["image"]] for row in rows)
    sent = [content for artifact in run.artifacts for content in artifact["files"].values()]
    assert (folder / "pictures/worst-0.png").read_bytes() in sent


def test_each_sweep_has_its_own_group_and_keeps_it_as_it_grows(server):
    def group(*words):
        (name,) = {job.settings.logger["sweep"]["name"] for job in planned(*words)}
        return name

    assert group("seed=0,1") == group("seed=2,1,0", "steps=50", "hydra/launcher=joblib") != group("seed=0,1", "zoom=2")
    numbered = planned("seed=3,4", "hydra.sweep.subdir=${hydra.job.num}")
    assert [job.settings.logger["sweep"]["values"] for job in numbered] == [["seed=3"], ["seed=4"]]


def test_fine_tuned_seeds_are_grouped_if_each_starts_from_its_own(server):
    first, second = (job.settings for job in planned("seed=0,1"))

    def tuned(settings, start):
        model = Model(source="run", digest=str(start.seed), run=Run(settings=start))
        return seed_group(Run(settings=settings.model_copy(update={"init_from": "run"}), start=model))

    assert tuned(first, first) == tuned(second, second) != tuned(first, second)
    assert tuned(first, first) != tuned(first, first.model_copy(update={"zoom": 2})) != seed_group(Run(settings=first))


def test_the_best_step_is_that_of_the_monitor():
    best = BestScores("l1", {"extra_metrics": {"sharp": {"higher_is_better": True}}})
    for step, (psnr, l1) in enumerate([(10, 0.3), (12, 0.2), (11, 0.1), (9, 0.1)]):
        best.note({"step": step, "val/psnr": psnr, "val/l1": l1, "val/sharp": step, "val/mine": step, "loss/l1": 0})
    assert best.summary == {"best/psnr": 12, "best/l1": 0.1, "best/sharp": 3, "best/step": 2}


@pytest.mark.parametrize(
    ("options", "variables", "words"),
    [
        ({}, {"NETRC": "none"}, "wandb login"),
        ({}, {"WANDB_TAGS": "x" * 65}, "64 characters"),
        ({"project": "a/b"}, {}, "Invalid project name"),
        ({"mode": "ofline"}, {}, "refuses mode"),
        ({"settings": {"nonesuch": 1}}, {}, "nonesuch"),
        ({"log_model": True}, {}, "upload_weights"),
    ],
)
def test_what_the_client_would_refuse_is_named(server, options, variables, words):
    with mock.patch.dict(os.environ, variables), pytest.raises(InpaintlabError, match=words):
        require_usable({"_target_": WANDB, **options})


def test_it_is_refused_before_launch(server, quick):
    cli(*quick, "-m", f"logger.tags=[{'x' * 65}]").refused("64 characters")
    cli(*quick, "-m", env={"WANDB_SWEEP_ID": "search", "WANDB_RUN_ID": "one"}).refused("wandb agent")
    cli("evaluate", "baseline=mean", "dataset=demo", "logger=wandb", env={"NETRC": "none"}).refused("wandb login")
    cli("evaluate", "baseline=mean", "dataset=demo", "logger=tensorboard").refused("only by logger=wandb")
    assert not Path("runs").exists() and not server.requests


def test_the_users_keys_come_before_the_clients_variables_and_those_before_ours(server):
    part = {"name": "typed", "tags": "one", "config": {"mine": 1}, "settings": {"mode": "offline"}}
    with mock.patch.dict(os.environ, WANDB_NAME="set", WANDB_RUN_GROUP="set"):
        given = init_arguments(part, {"name": "ours", "group": "ours", "job_type": "ours", "config": {"ours": 1}})
    assert [given[key] for key in ("name", "group", "job_type", "mode")] == ["typed", "set", "ours", "offline"]
    assert (given["tags"], given["config"]) == (["one"], {"ours": 1, "mine": 1})


def test_wandb_offline_is_honoured_and_its_starts_sync_into_one_run(server, quick):
    wandb_command("offline")
    for steps in (2, 4):
        cell = *quick, "-m", "run_dir=runs", "hydra.job.chdir=true", f"steps={steps}"
        output = cli(*cell, env={"NETRC": "none", "WANDB_API_KEY": "", "WANDB_PROJECT": "mine"}).succeeded().output
    assert not server.requests
    wandb_command("online")
    sync_as_told(output)
    assert assert_shows(server, *Path("runs").glob("troublesome*")).fields["project"] == "mine"


def test_weights_wait_for_their_upload_in_the_run_folder_and_not_in_the_home_folder(server, quick, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        os.environ.pop(name, None)  # The `server` fixture restores the environment.
    os.environ["HOME"] = str(home)
    weights = []
    for steps in (2, 4):
        cli(*quick, "run_dir=run", "logger.mode=offline", "logger.upload_weights=true", f"steps={steps}").succeeded()
        weights.append(Path("run/weights.safetensors").read_bytes())
    assert not [path for path in home.rglob("artifacts/**/*") if path.is_file()]

    wandb_command("sync", "run/wandb")
    models = [artifact for artifact in assert_shows(server, "run").artifacts if artifact["artifactTypeName"] == "model"]
    assert [model["files"]["weights.safetensors"] for model in models] == weights
    assert not [path for path in home.rglob("*") if path.is_file() and path.read_bytes() in weights]


@pytest.mark.slow
def test_the_manuals_agent_sweep_gives_each_trial_its_run(server, photos):
    sweep = yaml.safe_load(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/tracking.md").read_text(), re.DOTALL)[1])
    sweep["command"][-1:-1] = ["experiment=smoke", "steps=2"]
    Path("sweep.yaml").write_text(yaml.safe_dump(sweep))
    drawn = {"optimizer.lr": 0.00123456789, "mask": "small"}
    assert drawn.keys() == sweep["parameters"].keys()
    server.trials = [("first", drawn), ("second", drawn)]
    wandb_command("sweep", "--project", "searches", "sweep.yaml")
    wandb_command("agent", "--count", "2", "team/searches/search")
    assert list(server.runs) == ["first", "second"]
    for name, run in server.runs.items():
        assert assert_shows(server, f"runs/sweep-search/{name}") is run
        assert (run.fields["sweep"], run.fields["project"]) == ("search", "searches")
        assert run.name == f"{name} optimizer.lr=0.00123457 mask=small"
        assert run.config["optimizer"]["lr"] == drawn["optimizer.lr"] and run.column(sweep["metric"]["name"])


def test_an_agents_run_goes_on_without_the_agent(server, quick):
    agent = {"WANDB_SWEEP_ID": "search", "WANDB_RUN_ID": "trial", "WANDB_PROJECT": "searches", "WANDB_ENTITY": "team"}
    cli(*quick, env=agent).succeeded()
    cli(*quick, "run_dir=runs/sweep-search/trial", "steps=3").succeeded()
    assert list(server.runs) == ["trial"]
    run = assert_shows(server, "runs/sweep-search/trial")
    assert (run.fields["project"], run.fields["sweep"], run.config["steps"]) == ("searches", "search", 3)


@pytest.mark.slow
def test_a_disabled_client_and_a_callbacks_own_pictures(server, quick):
    own = "+callbacks.own._target_=watching.WandbPictures"
    assert "warning" not in cli(*quick, own, "logger.mode=disabled", "logger.upload_weights=true").succeeded().output
    assert not server.requests
    cli(*quick, own, "run_dir=run").succeeded()
    assert [step for step, _ in assert_shows(server, "run").column("mine")] == [1, 2]
