"""Epochs, freezing and `init_from`."""

from pathlib import Path

import pytest
import torch
from steps import photo_batch
from support import PLUGINS, ROOT, cli, read_json

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.inference.weights import read_weights
from inpaintlab.launch.plan import Planner
from inpaintlab.training.acceleration import Acceleration

NORMED = "model=net", "recipe=basic", "discriminator=critic", "model.norm=true", "image_size=32", "batch_size=2"


@pytest.fixture(scope="module")
def options(photos):
    return *NORMED, "dataset=folder", f"dataset.root={photos}", "accelerator=cpu"


@pytest.fixture(scope="module")
def first(options, tmp_path_factory):
    return inpaintlab.train(*options, "steps=30", f"runs={tmp_path_factory.mktemp('first')}", config_dir=PLUGINS).folder


def prepared(*overrides):
    module = inpaintlab.build_module(*overrides, config_dir=PLUGINS)
    module.prepare(Acceleration("fp32", False, False))
    return module


def test_epochs_set_the_steps_and_the_schedule(options):
    def settings(*overrides):
        return Planner("train", PLUGINS).one([*options, *overrides]).settings.model_dump()

    by_epochs = settings("epochs=3", "schedule=cosine")
    assert by_epochs["steps"] == by_epochs["schedule"]["steps"] == 17  # 3 × 11 images in pairs
    assert by_epochs["run_dir"] == settings("steps=17", "schedule=cosine")["run_dir"]
    assert settings("epochs=0.5")["steps"] == 3
    for overrides, message in (
        (["epochs=2", "steps=5"], "Give one"),
        (["epochs=0"], "epochs=0"),
        (["epochs=a"], "epochs=a"),
    ):
        with pytest.raises(InpaintlabError, match=message):
            settings(*overrides)


def test_a_sweep_over_epochs_trains_each_length(options):
    cli("train", "-m", "-cd", PLUGINS, *options, "epochs=0.5,1", "run_dir=cells").succeeded()
    assert sorted(read_json(path)["step"] for path in Path("cells").glob("*/status.json")) == [3, 6]


def test_frozen_parts_keep_their_weights_and_statistics(options):
    module = prepared(*options, "freeze=[encoder,'mid*.bias',discriminator.head]").train()
    before = {name: value.clone() for name, value in module.state_dict().items() if not name.startswith("average")}
    module.update(photo_batch(2, 32), step=0)
    changed = {name for name, value in before.items() if not torch.equal(module.state_dict()[name], value)}
    assert changed == {
        "generator.middle.weight",
        "generator.head.weight",
        "generator.head.bias",
        "discriminator.body.0.weight",
    }


def test_part_of_a_model_is_loaded_and_named(options, first):
    stored, fresh = inpaintlab.load(first, allow_class="parts.Net").generator, prepared(*options).generator
    only = prepared(*options, f"init_from={first}", "init_only=encoder").generator
    torch.testing.assert_close(only.encoder.state_dict(), stored.encoder.state_dict(), rtol=0, atol=0)
    assert torch.equal(only.head.weight, fresh.head.weight)

    wider = "train", "-cd", PLUGINS, *options, f"init_from={first}", "model.outputs=5", "steps=1"
    cli(*wider).refused("middle.weight", "init_strict=false")
    output = cli(*wider, "init_strict=false", "freeze=encoder").succeeded().output
    assert "Loaded 7 tensors" in output and "Not loaded: 3 tensors in middle.weight, middle.bias, head.weight" in output


def test_a_gan_goes_on_from_its_discriminator_and_optimisers_at_a_lower_rate(options, first):
    checkpoint = first / "checkpoints/last.ckpt"
    stored, batch = torch.load(checkpoint), photo_batch(2, 32)
    kept = prepared(*options, f"init_from={first}", "init_keep=[discriminator,optimizers]", "optimizer.lr=0.0001")
    torch.testing.assert_close(dict(kept.state_dict()), dict(stored["state_dict"]), rtol=0, atol=0)

    reference = inpaintlab.InpaintingGAN.load_from_checkpoint(checkpoint, allow_class=["parts.Net", "parts.Critic"])
    reference.prepare(Acceleration("fp32", False, False))
    for updater, state in zip(reference.updaters.values(), stored["optimizer_states"]):
        updater.optimizer.load_state_dict(state)
    reference.updaters["generator"].base_lrs = [1e-4]
    for module in (kept, reference):
        module.update(batch, step=0)
    torch.testing.assert_close(kept.state_dict(), reference.state_dict(), rtol=0, atol=0)


def test_optimiser_states_follow_their_parameters_into_other_groups(trained):
    """NDMAL's offsets have a group of their own only above their limit, and frozen parameters have none."""
    stored = torch.load(trained["ndmal"] / "checkpoints/last.ckpt")
    overrides = f"init_from={trained['ndmal']}", "init_keep=optimizers", "optimizer.lr=0.0001", "freeze=coarse"
    module = prepared("model=ndmal", "size=tiny", "recipe=basic", "image_size=32", *overrides)
    optimizer = module.updaters["generator"].optimizer
    assert (len(stored["optimizer_states"][0]["param_groups"]), len(optimizer.param_groups)) == (2, 1)
    states = dict(zip(stored["optimized"]["generator"], stored["optimizer_states"][0]["state"].values()))
    for name, parameter in module.generator.fine.named_parameters():
        assert optimizer.state[parameter]["exp_avg"].shape == parameter.shape
        assert torch.equal(optimizer.state[parameter]["exp_avg"], states[f"fine.{name}"]["exp_avg"])
    assert not module.updaters["discriminator"].optimizer.state


def test_a_run_of_format_1_gives_its_optimisers_too():
    run = ROOT / "tests/stored/format1/ndmal"
    options = (
        "model=ndmal",
        "size=tiny",
        "recipe=basic",
        "image_size=32",
        "model.widths=[4,4,4]",
        "discriminator.width=1",
    )
    module = prepared(*options, f"init_from={run}", "init_keep=[discriminator,optimizers]")
    for name, stored in torch.load(run / "checkpoints/last.ckpt")["updaters"].items():
        updater, states = module.updaters[name], stored["optimizer"]["state"]
        found = [updater.optimizer.state[parameter]["exp_avg"] for parameter in updater.parameters]
        torch.testing.assert_close(found, [state["exp_avg"] for state in states.values()], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["freeze=decoder"], "no parameter is named decoder. The generator has encoder, middle, head"),
        (["freeze=encoder", "prefill=smooth"], "The generator has network.encoder, network.middle, network.head"),
        (["freeze='*'"], "no parameter left to train"),
        (["init_only=encoder"], "init_from .* is not set"),
        (["init_from=FIRST", "init_only=decoder"], "nothing is named decoder"),
        (["init_from=FIRST", "init_only=middle", "model.outputs=5", "init_strict=false"], "do not fit"),
        (["init_from=FIRST/weights.safetensors", "init_keep=optimizers"], "is neither"),
        (["init_from=FIRST", "init_keep=discriminator", "discriminator.norm=true"], "discriminator .* does not fit"),
        (["init_from=FIRST", "init_keep=optimizers", "optimizer._target_=torch.optim.SGD"], "was torch.optim.Adam"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, first, overrides, message):
    with pytest.raises(InpaintlabError, match=message):
        prepared(*options, *(override.replace("FIRST", str(first)) for override in overrides))


@pytest.mark.parametrize("kept", ["[]", "[discriminator]", "[discriminator,optimizers]"])
def test_frozen_weights_are_saved_as_they_were_loaded_also_with_a_moving_average(options, first, kept):
    start = first / "checkpoints/last.ckpt"
    before = read_weights(start).tensors
    frozen, moving = next(iter(before)).partition(".")[0], list(before)[-1]
    words = f"init_from={start}", f"init_keep={kept}", f"freeze=[{frozen}]", "steps=3", "ema_half_life=10"
    after = read_weights(inpaintlab.train(*options, *words, config_dir=PLUGINS).folder).tensors
    assert all(after[name].equal(before[name]) for name in before if name.startswith(f"{frozen}."))
    assert not after[moving].equal(before[moving])
