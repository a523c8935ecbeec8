"""The module and the DataModule under a Trainer of the user's own."""

import shutil
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import load_file
from support import PLUGINS, ROOT, cli, read_csv
from torch.utils.data import DataLoader

import inpaintlab
from inpaintlab import InpaintingGAN, InpaintlabError
from inpaintlab.training.acceleration import Acceleration

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
STORED = ROOT / "tests/stored/format1"


def fit(overrides, ckpt_path=None, **options):
    module, data = inpaintlab.build_module(*overrides), inpaintlab.build_datamodule(*overrides)
    trainer = lightning.Trainer(accelerator="cpu", enable_progress_bar=False, enable_model_summary=False, **options)
    trainer.fit(module, data, ckpt_path=ckpt_path)
    return module, trainer


@pytest.fixture
def overrides(tiny):
    return [*tiny[1:], "model=ndmal"]


def test_max_steps_counts_generator_updates(overrides):
    module, trainer = fit([*overrides, "adversarial.r1_gamma=1", "adversarial.r1_every=2"], max_steps=3)
    steps = {state["step"].item() for optimizer in trainer.optimizers for state in optimizer.state.values()}
    assert steps == {3} == {trainer.global_step} and len(trainer.optimizers) == 2
    assert trainer.callback_metrics["loss/discriminator"] > 0
    loaded = InpaintingGAN.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)


def test_it_learns_and_scores_what_the_command_does(overrides, trained):
    module, trainer = fit(overrides, max_epochs=1)  # 11 images in batches of 2
    assert trainer.global_step == 6
    weights = load_file(trained["ndmal"] / "weights.safetensors")
    torch.testing.assert_close(dict(module.inference_generator.state_dict()), weights, rtol=0, atol=0)
    assert trainer.callback_metrics["val/psnr"] == float(read_csv(trained["ndmal"] / "metrics.csv")[-1]["val/psnr"])


@pytest.mark.parametrize("stop", [4, 6, 7])
def test_lightnings_own_resume_is_exact_in_and_between_epochs(overrides, stop):
    saver = ModelCheckpoint("saved", "{step}", every_n_train_steps=stop, save_top_k=-1)
    unbroken, _ = fit(overrides, max_steps=9, callbacks=[saver])
    resumed, trainer = fit(overrides, f"saved/step={stop}.ckpt", max_steps=9)
    assert trainer.global_step == 9
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_the_trainers_precision_is_honoured_or_refused(overrides):
    mixed, _ = fit(overrides, max_steps=2, precision="bf16-mixed")
    own, _ = fit([*overrides, "precision=bf16"], max_steps=2)
    torch.testing.assert_close(mixed.state_dict(), own.state_dict(), rtol=0, atol=0)
    with pytest.raises(InpaintlabError, match="own loss scale"):
        fit(overrides, max_steps=2, precision="64-true")


def test_the_datamodule_works_without_a_trainer(overrides):
    data = inpaintlab.build_datamodule(*overrides)
    data.setup("fit")
    training, validation = data.train_dataloader(), data.val_dataloader()
    assert isinstance(data, lightning.LightningDataModule) and isinstance(training, DataLoader)
    batches = list(training)
    assert batches[0].image.shape == (2, 3, 32, 32) and len(batches) == len(training) == 6
    assert {index for batch in batches for index in batch.index.tolist()} == set(range(11))
    assert sorted(case.name for cases in validation for case in cases) == [f"v{index}.png" for index in range(7)]


@pytest.mark.parametrize("model", ["mswtn", "ndmal"])
def test_load_from_checkpoint_opens_a_run_of_either_format(trained, model):
    for run in (trained[model], STORED / model):
        module = InpaintingGAN.load_from_checkpoint(run / "checkpoints/last.ckpt")
        shipped = load_file(run / "weights.safetensors")
        torch.testing.assert_close(dict(module.inference_generator.state_dict()), shipped, rtol=0, atol=0)
        assert type(module.generator).__name__.lower() == model and module.discriminator is not None


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": Touches()}, "more than plain tensors"),
        ({"schedule": {"_target_": "pathlib.Path.touch", "_args_": ["touched"]}}, "allow_class"),
        (
            {"optimizer": {"_target_": "torch.optim.SGD", "lr": [{"_target_": "os.mkdir", "path": "touched"}]}},
            "os.mkdir",
        ),
        ({"schedule": {"_target_": "inpaintlab.storage.atomic.os.mkdir", "path": "touched"}}, "allow_class"),
        ({"schedule": {"_target_": "inpaintlab.training.schedules.Cosine", "steps": "${oc.env:HOME}"}}, "oc.env:HOME"),
    ],
)
def test_load_from_checkpoint_runs_nothing_from_the_file(trained, change, words):
    checkpoint = torch.load(trained["ndmal"] / "checkpoints/last.ckpt")
    checkpoint["hyper_parameters"] |= change
    torch.save(checkpoint, "changed.ckpt")
    with pytest.raises(InpaintlabError, match=words):
        InpaintingGAN.load_from_checkpoint("changed.ckpt")
    assert not Path("touched").exists()


def test_a_plug_ins_checkpoint_loads_once_its_class_is_named(tiny, monkeypatch):
    cli(*tiny, "--config-dir", PLUGINS, "model=troublesome", "run_dir=run").succeeded()
    monkeypatch.syspath_prepend(PLUGINS)
    path = shutil.move("run/checkpoints/last.ckpt", "alone.ckpt")
    with pytest.raises(InpaintlabError, match=r"troublesome\.Troublesome"):
        InpaintingGAN.load_from_checkpoint(path)
    assert InpaintingGAN.load_from_checkpoint(path, allow_class="troublesome.Troublesome").generator.trouble == "none"


class Freezes(lightning.Callback):
    def on_train_batch_end(self, trainer, module, *_):
        next(module.generator.parameters()).requires_grad_(False)


@pytest.mark.parametrize(
    ("callback", "setting", "replays"),
    [
        (lightning.pytorch.callbacks.LearningRateMonitor, "auto", True),
        (lightning.pytorch.callbacks.LambdaCallback, "auto", False),
        (Freezes, "auto", False),
        (Freezes, "true", True),
    ],
)
def test_a_callback_that_could_change_the_step_is_not_hidden_by_cuda_graphs(callback, setting, replays, monkeypatch):
    decide, chosen = Acceleration.of, []

    def as_on_a_gpu(settings, _, *rest):
        chosen.append(decide(settings, torch.device("cuda"), *rest).cuda_graphs)
        return Acceleration("fp32", compile=False, cuda_graphs=False)

    monkeypatch.setattr(Acceleration, "of", as_on_a_gpu)
    inpaintlab.train("experiment=smoke", "steps=1", "precision=fp32", f"cuda_graphs={setting}", callbacks=[callback()])
    assert chosen == [replays]
