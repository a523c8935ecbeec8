"""TensorBoard, MLflow and W&B, with their real clients and no server."""

from pathlib import Path

import pytest
from support import PLUGINS, QUICK, cli, read_csv, read_json, slow
from wandb_files import as_dict, read_wandb


@pytest.fixture
def quick(tiny):
    return [*tiny, "--config-dir", PLUGINS, "model=troublesome", "run_dir=run", "val_every=3"]


def column(name):
    return [(int(row["step"]), float(row[name])) for row in read_csv("run/metrics.csv") if row[name]]


def tensorboard_events(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder), {"images": 0}).Reload()


@pytest.mark.parametrize("devices", [1, slow(2)])
def test_tensorboard_shows_what_metrics_csv_holds_over_a_resume(quick, devices):
    for steps in (4, 7):
        cli(*quick, "logger=tensorboard", f"steps={steps}", f"devices={devices}").succeeded()
    events = tensorboard_events("run/tensorboard")
    for name in ("loss/l1", "val/psnr", "score/real", "grad_norm/discriminator", "lr_discriminator"):
        steps, values = zip(*column(name))
        assert tuple(event.step for event in events.Scalars(name)) == steps
        assert [event.value for event in events.Scalars(name)] == pytest.approx(values, rel=1e-6)
    assert [image.step for image in events.Images("samples")] == [0, 3, 4, 6, 7]
    assert events.Scalars("test/psnr")[-1].value == pytest.approx(read_json("run/results.json")["metrics"]["psnr"])


def test_mlflow_keeps_one_run_over_a_resume(quick):
    from mlflow import MlflowClient

    for steps in (4, 7):
        cli(*quick, "logger=mlflow", f"steps={steps}", "study=mine").succeeded()
    client = MlflowClient(f"sqlite:///{Path('runs/mlflow.db').resolve()}")
    (run,) = client.search_runs([client.get_experiment_by_name("mine").experiment_id])
    assert (run.info.run_name, run.info.status, run.data.params["seed"]) == ("run", "FINISHED", "0")
    for name in ("loss/l1", "val/psnr"):
        assert sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, name)) == column(name)
    assert run.data.metrics["test/psnr"] == read_json("run/results.json")["metrics"]["psnr"]
    assert len(client.list_artifacts(run.info.run_id, "samples")) == 5


def test_wandb_takes_a_name_and_a_group_beside_tensorboard(quick):
    options = "logger.mode=offline", "logger.name=my-run", "+logger.group=g", "+logger.notes=hello"
    cli(*quick, "logger=[wandb,tensorboard]", *options, "+callbacks.counter._target_=watching.Counter").succeeded()
    records = list(read_wandb(*Path("run").glob("wandb/offline-run-*/*.wandb")))
    (run,) = (record.run for record in records if record.HasField("run"))
    assert (run.display_name, run.run_group, run.notes) == ("my-run", "g", "hello")
    history = [as_dict(record.history.item) for record in records if record.HasField("history")]
    assert [(row["step"], row.get("steps", 0)) for row in history] == [(step, step) for step in range(5)]
    assert [event.value for event in tensorboard_events("run/tensorboard").Scalars("steps")] == [1, 2, 3, 4]


def test_a_stock_logger_writes_into_the_run_folder(quick):
    cli(*quick, "+logger.plain._target_=lightning.pytorch.loggers.CSVLogger", "+logger.name=mine").succeeded()
    rows = read_csv("run/mine/version_0/metrics.csv")
    assert [float(row["loss/l1"]) for row in rows if row["loss/l1"]] == [value for _, value in column("loss/l1")]


def test_an_option_that_a_logger_lacks_is_refused(quick):
    cli(*quick, "logger=wandb", "logger.mode=offline", "+logger.nonesuch=1").refused("nonesuch")
    cli(*quick, "logger=[mlflow,tensorboard]", "+logger.name=x").refused("logger.mlflow.KEY")


def test_a_subclass_of_our_logger_is_treated_like_its_parent(tiny):
    own = "logger=tensorboard", "logger.tensorboard._target_=watching.OwnTensorBoard"
    cli(*tiny, *QUICK, *own, "run_dir=run").succeeded()
    assert Path("picture-2.png").exists() and list(Path("run/tensorboard").glob("events.*"))


def test_wandb_shows_a_runs_name_and_notes(quick):
    cli(*quick, "logger=wandb", "logger.mode=offline", "name=wider", "notes=a first try, again").succeeded()
    records = read_wandb(*Path("run").glob("wandb/offline-run-*/*.wandb"))
    (run,) = (record.run for record in records if record.HasField("run"))
    assert (run.display_name, run.notes) == ("wider", "a first try, again")
