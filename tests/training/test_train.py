"""`inpaintlab train` on one device."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file
from support import PLUGINS, assert_same_run, cli, pixels, read_csv, read_json, write_photos

TROUBLESOME = ["--config-dir", PLUGINS, "model=troublesome"]


def test_a_run_folder_holds_what_the_manual_says(trained):
    run = trained["ndmal"]
    rows, checkpoint = (read_csv(run / "metrics.csv"), torch.load(run / "checkpoints/last.ckpt", weights_only=True))
    assert [row["step"] for row in rows] == list("0123456") and checkpoint["global_step"] == 6
    assert [bool(row["val/psnr"]) for row in rows] == [True, *[False] * 5, True]
    assert {
        state["step"].item() for stored in checkpoint["optimizer_states"] for state in stored["state"].values()
    } == {6}
    assert yaml.safe_load((run / "config.yaml").read_text())["discriminator"]["width"] == 4
    assert read_json(run / "status.json")["state"] == "finished" and read_json(run / "results.json")["n"] == 7
    assert read_json(run / "provenance.json")["starts"][0]["packages"]["torch"] in torch.__version__
    assert read_json(run / "split.json")["train"]["images"] == 11
    assert pixels(run / "samples/step-000000006.png").shape == (7 * 34 - 2, 4 * 34 - 2, 3)
    averaged = {key[16:]: value for key, value in checkpoint["state_dict"].items() if key.startswith("average.")}
    torch.testing.assert_close(load_file(run / "weights.safetensors"), averaged, rtol=0, atol=0)


@pytest.mark.parametrize("model", ["mswtn", "ndmal"])
def test_validation_improves_and_best_follows_the_monitor(tiny, model):
    cli(
        *tiny, f"model={model}", "steps=40", "val_every=10", "optimizer.lr=0.01", "monitor=l1", "run_dir=run"
    ).succeeded()
    scores = {int(row["step"]): float(row["val/l1"]) for row in read_csv("run/metrics.csv") if row["val/l1"]}
    assert scores[40] < 0.97 * scores[0]
    assert torch.load("run/checkpoints/best.ckpt", weights_only=True)["global_step"] == min(scores, key=scores.get)
    assert len(list(Path("run/checkpoints").glob("step-*"))) == 2


def test_the_seed_fixes_everything_zero_included(tiny, trained):
    for seed in (0, 1):
        cli(*tiny, "model=mswtn", "steps=6", f"seed={seed}", f"run_dir={seed}").succeeded()
    assert_same_run("0", trained["mswtn"])
    assert read_csv("1/metrics.csv")[1] != read_csv("0/metrics.csv")[1]


def test_pretrained_networks_stay_out_of_checkpoints(tiny):
    command = [*tiny, "recipe=mswtn", "run_dir=run", "schedule=cosine", "schedule.warmup=2", "schedule.steps=6"]
    cli(*command, "steps=2").succeeded()
    cli(*command, "steps=5").succeeded()
    assert Path("run/checkpoints/last.ckpt").stat().st_size < 5e6
    rates = [float(row["lr"]) for row in read_csv("run/metrics.csv")[1:]]
    assert rates == pytest.approx([5e-4, 1e-3, 1e-3, 8.5355e-4, 5e-4], rel=1e-4)


def test_init_from_is_strict(tiny, trained):
    cli(*tiny, "model=ndmal", f"init_from={trained['ndmal']}", "run_dir=tuned").succeeded()
    assert read_csv("tuned/metrics.csv")[0]["val/psnr"] == read_csv(trained["ndmal"] / "metrics.csv")[-1]["val/psnr"]
    cli(*tiny, "model=ndmal", "ablation=ndmal_no_nested", f"init_from={trained['ndmal']}").refused(
        "do not fit", "unpack"
    )


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("stesp=3", ["Unknown key stesp", "steps"]),
        ("+extra=3", ["Unknown key extra"]),
        ("+model.extra=3", ["extra"]),
        ("model=unet", ["unet", "lama, mswtn, ndmal"]),
        ("steps=many", ["steps=many"]),
        ("batch_size=0", ["batch_size=0"]),
        ("optimizer.lr=-1", ["learning rate"]),
        ("seed=1,2", ["-m"]),
        ("ndmal", ["KEY=VALUE"]),
        ("model=mswtn ablation=ndmal_no_deform", ["does not apply", "deformable"]),
        ("ablation=no_edge", ["does not apply"]),
        ("recipe=mswtn ablation=no_l1", ["already"]),
        ("recipe=reconstruction ablation=no_l1", ["weight 0"]),
        ("dataset.root=nowhere", ["nowhere", "does not exist"]),
        ("dataset.root=empty", ["empty", "no images"]),
        ("dataset.root=.", ["run_dir lies inside"]),
        ("mask=nvidia", ["mask.root"]),
        ("protocol=ndmal", ["protocol.mask_root"]),
        ("image_size=40", ["image_size=40", "multiple of 16"]),
        ("image_size=16", ["discriminator"]),
        ("devices=3", ["batch_size=2"]),
        ("nodes=2", ["cluster=slurm"]),
        ("recipe=ndmal", ["vgg19", "pretrained.vgg19=FILE", "vgg=vgg16"]),
        ("init_from=typo.ckpt", ["typo.ckpt"]),
    ],
)
def test_bad_input_stops_before_step_1_with_one_message(tiny, tmp_path, overrides, words):
    Path("empty").mkdir()
    write_photos(tmp_path, ["a.png", "b.png"])
    command = [*tiny, *overrides.split(), "run_dir=run"]

    outcome = cli(*command, setup=no_hub if "recipe=ndmal" in overrides else None).refused(*words)
    assert outcome.output.count("error:") == 1 and not Path("run/checkpoints").exists()


def no_hub():
    from huggingface_hub import constants

    constants.HF_HUB_OFFLINE, constants.HF_HUB_CACHE = True, "empty"


def test_a_run_that_never_started_does_not_hold_its_folder(tiny):
    cli(*tiny, "image_size=16", "run_dir=run").refused("too small", "discriminator")
    assert read_json("run/status.json")["state"] == "failed"
    cli(*tiny, "run_dir=run", "ablation=[mswtn_no_psa,mswtn_no_smu]").succeeded()
    model = yaml.safe_load(Path("run/config.yaml").read_text())["model"]
    assert (model["fusion"], model["mask_update"]) == ("conv", "window")


def test_a_loss_that_is_not_finite_is_named_and_the_checkpoint_kept(tiny):
    options = "model.trouble=diverge", "steps=9", "checkpoint_every=2", "log_every=50", "run_dir=run"
    cli(*tiny, *TROUBLESOME, *options).refused("`l1` is nan at step 4")
    checkpoint = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    assert checkpoint["global_step"] == 2 and all(value.isfinite().all() for value in checkpoint["state_dict"].values())
    assert read_json("run/status.json")["state"] == "failed"


def test_running_out_of_memory_turns_into_accumulation(tiny):
    cli(*tiny, *TROUBLESOME, "batch_size=8", "model.trouble=memory", "run_dir=a").succeeded()
    cli(*tiny, *TROUBLESOME, "batch_size=8", "micro_batch_size=2", "run_dir=b").succeeded()
    torch.testing.assert_close(load_file("a/weights.safetensors"), load_file("b/weights.safetensors"), rtol=0, atol=0)


@pytest.mark.slow
def test_fp16_learns_with_loss_scaling_and_counts_the_steps_that_overflow(tiny):
    options = "precision=fp16", "losses.l1.weight=100", "steps=20", "ema_half_life=0", "run_dir=run"
    cli(*tiny, *TROUBLESOME, *options).succeeded()
    checkpoint, rows = torch.load("run/checkpoints/last.ckpt", weights_only=True), read_csv("run/metrics.csv")
    taken = checkpoint["optimizer_states"][0]["state"][0]["step"]
    assert checkpoint["global_step"] == 20 and 8 < taken < 20
    assert checkpoint["scalers"]["generator"]["scale"] == 2.0 ** (16 - (20 - taken))
    assert checkpoint["scalers"]["discriminator"]["scale"] > checkpoint["scalers"]["generator"]["scale"]
    assert float(rows[-1]["val/l1"]) < 0.9 * float(rows[0]["val/l1"])


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("import inpaintlab.cli", "torch hydra numpy"),
        ("from inpaintlab.cli import main; assert main(['train', 'steps=0']) == 1", "torch"),
        ("import inpaintlab.cli.predict", "lightning wandb hydra"),
    ],
)
def test_light_paths_import_nothing_heavy(code, heavy):
    check = f"{code}; import sys; print(*[name for name in {heavy.split()} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == ""


def test_benchmark_reports_each_part_beside_a_plug_in(tiny):
    options = "model=ndmal", "against=[troublesome]", "against_masks=[center]", "repeats=1", "output=b.json"
    cli("benchmark", *tiny[1:], "--config-dir", PLUGINS, *options).succeeded()
    (record,) = read_json("b.json")["benchmarks"]
    assert record["models"]["troublesome"] == {"parameters": 111, "gmac": pytest.approx(32 * 32 * 108 / 1e9)}
    assert list(record["parts"]) == ["inference", "backward", "step", "masks", "loader"]
    peer, ours = record["parts"]["backward"].values()
    assert ours["speedup"]["median"] == pytest.approx(peer["seconds"]["median"] / ours["seconds"]["median"])
    assert ours["peak_megabytes"] > peer["peak_megabytes"] > 0
