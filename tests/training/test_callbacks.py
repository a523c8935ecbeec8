"""Lightning's callbacks and Trainer options, through the command line."""

import signal
from pathlib import Path

import pytest
import torch
from support import PLUGINS, Command, assert_same_run, cli, logged_step, read_csv, read_json, slow

COUNTER = "+callbacks.counter._target_=watching.Counter"
TROUBLESOME = ["--config-dir", PLUGINS, "model=troublesome"]


@pytest.fixture
def quick(tiny):
    return [*tiny, *TROUBLESOME, "run_dir=run"]


def column(name, run="run"):
    return {int(row["step"]): float(row[name]) for row in read_csv(f"{run}/metrics.csv") if row[name]}


@pytest.mark.parametrize("devices", [slow(1), 2])
def test_a_callback_sees_each_hook_logs_and_keeps_its_state_over_stops_and_kills(quick, devices):
    command = [*quick, COUNTER, "callbacks=lr_monitor", "steps=40", "val_every=7", "log_every=3", f"devices={devices}"]
    command += ["checkpoint_every=5"]
    cli(*command, "run_dir=unbroken").succeeded()
    for number, rows in ((signal.SIGTERM, 2), (signal.SIGKILL, 7)):
        running = Command(*command, env={"NAP_SECONDS": "0.03"})
        running.wait_until(lambda rows=rows: logged_step("run") >= rows)
        running.signal(number, group=True)
        assert running.finish().code in (-number, 128 + number)
    cli(*command).succeeded()
    assert_same_run("unbroken", "run")
    logged = [step for step in range(1, 41) if step % 3 == 0 or step % 7 == 0 or step == 40]
    assert column("steps") == {step: step for step in logged}
    assert column("batch_idx") == {step: step - 1 for step in logged}
    assert column("backwards") == column("updates") == {step: 2 * step for step in logged}
    assert column("validations") == {7: 1, 14: 2, 21: 3, 28: 4, 35: 5, 40: 6}
    assert column("lr-Adam") == column("lr") and set(column("lr-Adam-1").values()) == {2e-4}
    assert all(0.5 < value <= 1 for value in column("brightest").values())


def test_a_value_that_is_logged_now_and_then_is_not_repeated(quick):
    cli(*quick, "adversarial.r1_gamma=1", "adversarial.r1_every=4", "steps=10", "val_every=5").succeeded()
    assert list(column("loss/r1")) == [1, 5, 9] and list(column("val/psnr")) == [0, 5, 10]


def test_an_extended_run_keeps_its_intervals(quick):
    for steps in (3, 4, 10):
        cli(*quick, COUNTER, f"steps={steps}", "val_every=4", "log_every=5").succeeded()
    assert column("steps") == {step: step for step in (3, 4, 5, 8, 10)}
    assert list(column("val/psnr")) == [0, 3, 4, 8, 10]


def test_what_is_logged_for_the_epoch_joins_the_last_row(quick):
    cli(*quick, "+callbacks.mean._target_=watching.Mean").succeeded()
    assert column("mean_step") == {4: 2.5} and len(read_csv("run/metrics.csv")) == 5


def test_scores_norms_and_rates_are_logged(quick):
    cli(*quick, "adversarial=hinge", "schedule=cosine", "schedule.warmup=2", "clip_norm=1e-6").succeeded()
    assert column("score/fake") == pytest.approx({step: -loss for step, loss in column("loss/adversarial").items()})
    hinge = {step: 2 - column("score/real")[step] + fake for step, fake in column("score/fake").items()}
    assert column("loss/discriminator") == pytest.approx(hinge, abs=0.05)
    assert column("lr_discriminator") == pytest.approx({step: lr / 5 for step, lr in column("lr").items()})
    assert min(column("grad_norm/generator").values()) > 1e-3 < min(column("grad_norm/discriminator").values())


@pytest.mark.parametrize("devices", [1, 2])
def test_early_stopping_finishes_the_run_once(quick, devices):
    options = "callbacks=early_stopping", "callbacks.early_stopping.patience=2", "callbacks.early_stopping.min_delta=50"
    command = [*quick, *options, "steps=50", "val_every=3", f"devices={devices}"]
    assert "stopped the run at step 9 of 50" in cli(*command).succeeded().output
    assert read_json("run/results.json")["evaluated"]["step"] == read_json("run/status.json")["step"] == 9
    before = Path("run/metrics.csv").read_bytes()
    assert "is finished" in cli(*command).succeeded().output
    Path("run/results.json").unlink()  # As after a kill during the test.
    cli(*command).succeeded()
    assert read_json("run/results.json")["evaluated"]["step"] == 9 and Path("run/metrics.csv").read_bytes() == before


def test_a_stop_between_rows_logs_its_own_losses_and_is_saved(quick):
    stop = "+callbacks.stop={_target_:watching.StopAt,step:7}"
    cli(*quick, stop, "steps=50", "log_every=5").succeeded()
    cli(*quick, "steps=7", "log_every=5", "run_dir=seven").succeeded()
    assert column("loss/l1") == column("loss/l1", "seven") and list(column("val/psnr")) == [0, 7]
    assert Path("run/weights.safetensors").read_bytes() == Path("seven/weights.safetensors").read_bytes()


def test_a_report_joins_seeds_that_stop_at_other_steps_and_parts_runs_by_callbacks_that_may_act(quick):
    stop = "+callbacks.stop={_target_:watching.StopAt,step:1}"
    for seed, callback in enumerate([stop, stop, "callbacks=lr_monitor", "callbacks=none"]):
        cli(*quick, f"seed={seed}", callback, f"run_dir=runs/{seed}").succeeded()
    cli("report", "runs", "-o", "out").succeeded()
    rows = {row["row"]: row["seeds"] for row in read_csv("out/report.csv")}
    assert list(rows.values()) == ["2", "2"] and ["StopAt" in label for label in rows] == [True, False]


def test_model_checkpoint_keeps_the_best_in_files_that_evaluate(tiny):
    options = "callbacks=[model_checkpoint,lr_monitor]", "callbacks.model_checkpoint.save_top_k=2", "val_every=2"
    command = [*tiny, "model=ndmal", *options, "+callbacks.model_checkpoint.save_last=true", "run_dir=run"]
    for steps in (4, 8):
        cli(*command, f"steps={steps}").succeeded()
    scores = {step: psnr for step, psnr in column("val/psnr").items() if step}
    kept = {torch.load(path)["global_step"]: path for path in Path("run/checkpoints/model_checkpoint").glob("epoch*")}
    assert set(kept) == set(sorted(scores, key=scores.get)[-2:])
    step, path = kept.popitem()
    assert path.name == f"epoch=0-step={step}.ckpt"
    cli("evaluate", f"checkpoint={path}", "dataset=folder", tiny[-1], "output=out").succeeded()
    assert read_json("out/results.json")["metrics"]["psnr"] == pytest.approx(scores[step])


def test_a_profiler_reports_on_the_console_and_in_the_log(quick):
    assert "FIT Profiler Report" in cli(*quick, "+trainer.profiler=simple").succeeded().output or any(
        "training_step" in path.read_text() for path in Path("run").glob("fit-*.txt")
    )
    profiler = "+trainer.profiler={_target_:lightning.pytorch.profilers.AdvancedProfiler,filename:times}"
    cli(*quick, profiler, "run_dir=advanced").succeeded()
    assert "training_step" in Path("advanced/fit-times.txt").read_text()


@pytest.mark.parametrize("option", ["+trainer.fast_dev_run=2", "trainer=debug"])
def test_fast_dev_run_leaves_no_run_and_touches_none(quick, option):
    assert "reached step 2" in cli(*quick, option, COUNTER, "callbacks=lr_monitor").succeeded().output
    assert not Path("run/status.json").exists()
    cli(*quick).succeeded()
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert "reached step 2" in cli(*quick, option).succeeded().output
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


def test_without_the_first_validation_and_the_bar(quick):
    outcome = cli(*quick, "trainer.num_sanity_val_steps=0", "trainer.enable_progress_bar=false").succeeded()
    assert list(column("val/psnr")) == [4] and "%|" not in outcome.output and "Warning" not in outcome.output


STOCK = "+callbacks.it._target_=lightning.pytorch.callbacks."


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("+trainer.accumulate_grad_batches=2", ["one optimiser", "micro_batch_size"]),
        ("+trainer.gradient_clip_val=1", ["clip_norm"]),
        ("+trainer.max_epochs=3", ["`steps`"]),
        ("+trainer.precision=16-mixed", ["precision=bf16"]),
        ("+trainer.strategy=ddp", ["reduced apart"]),
        ("+trainer.profiller=simple", ["trainer.profiller", "profiler"]),
        ("trainer.profiler=nonesuch", ["profiler", "simple"]),
        (f"{STOCK}EMAWeightAveraging", ["ema_half_life"]),
        (f"{STOCK}Nonesuch", ["callbacks.it", "Nonesuch"]),
        (f"{STOCK}EarlyStopping +callbacks.it.monitor=val_loss", ["val_loss", "val/psnr"]),
        (
            f"{STOCK}ModelCheckpoint +callbacks.it.train_time_interval={{_target_:datetime.timedelta,hours:1}}",
            ["checkpoint_minutes"],
        ),
        ("+callbacks.it._target_=torch.nn.ReLU", ["not a lightning.pytorch.Callback"]),
        ("+callbacks.it._target_=watching.KeepsAnArray", ["KeepsAnArray", "without running code"]),
        ("+logger.project=mine", ["logger.project", "no logger"]),
    ],
)
def test_what_cannot_hold_is_refused_with_the_reason(quick, overrides, words):
    cli(*quick, *overrides.split()).refused(*words)
    assert not Path("run/results.json").exists()


def test_the_log_holds_each_start_and_the_traceback(quick):
    cli(*quick, "steps=2").succeeded()
    assert cli(*quick, "+callbacks.it._target_=watching.Raises").code == 1
    text = Path("run/train.log").read_text()
    assert all(part in text for part in ("Starting", "step 2  psnr", "Resuming", "watching.py", "of my own making"))


def test_partials_are_honoured(tiny):
    model = (
        "{_target_:watching.WithActivation,activation:{_target_:torch.nn.LeakyReLU,_partial_:true,negative_slope:0.3}}"
    )
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/mine.yaml").write_text(model.replace(":", ": "))
    command = [*tiny, "--config-dir", "conf", "model=mine"]
    cli(*command, "+optimizer._partial_=true", "run_dir=run").succeeded()
    assert Path("activation.txt").read_text() == "LeakyReLU(negative_slope=0.3)"
