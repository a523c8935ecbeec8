"""Users' own networks, losses, masks and metrics."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from steps import build_module, gradients_of, photo_batch
from support import PLUGINS, box_mask, cli, picture, read_csv, read_json

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.inference.onnx_export import export
from inpaintlab.inference.weights import Architecture, save_weights
from inpaintlab.launch.plan import Planner
from inpaintlab.runs import migrate

OWN = "model=net", "recipe=basic", "discriminator=critic"
SHORT = "image_size=32", "batch_size=2", "steps=2", "accelerator=cpu"
MATCHING = "+losses.matching={weight:1,_target_:inpaintlab.losses.FeatureMatching}"
KL = "+losses.kl={weight:1,_target_:inpaintlab.losses.Extra,name:kl}"


def term(kind):
    return f"+losses.mine={{weight:1,_target_:parts.Term,kind:{kind}}}"


def gradients(*overrides):
    return gradients_of(build_module(*OWN, *overrides), photo_batch(4, 32))


def losses(*overrides):
    return build_module(*OWN, *overrides).update(photo_batch(4, 32), step=0)[0]


@pytest.fixture
def train(photos):
    def train(*overrides):
        return inpaintlab.train(
            *OWN, *SHORT, "dataset=folder", f"dataset.root={photos}", *overrides, config_dir=PLUGINS
        )

    return train


@pytest.mark.parametrize("answer", ["plain", "twice", "extras"])
def test_a_plain_picture_learns_like_a_tuple_and_one_stage_like_two(answer):
    torch.testing.assert_close(gradients(f"model.answer={answer}"), gradients("model.answer=tuple"))


def test_two_stages_still_sum_their_l1_and_a_smaller_one_meets_the_shrunken_original():
    module, (image, mask, _) = build_module(*OWN, "model.answer=half"), photo_batch(4, 32)
    coarse, final = module.generator(image * (1 - mask), mask)
    small_image, small_mask = (x.unflatten(3, (16, 2)).unflatten(2, (16, 2)).mean((3, 5)) for x in (image, mask))
    expected = ((final - image).abs() * mask).mean() + ((coarse - small_image).abs() * (small_mask > 0)).mean()
    torch.testing.assert_close(module.update(photo_batch(4, 32), step=0)[0]["loss/l1"], expected)


def test_a_one_stage_run_of_format_1_keeps_its_loss():
    settings = Planner("train").one([]).settings.model_dump()
    adopted = migrate.continued(migrate.Origin(format=1), settings, dict(settings))
    torch.testing.assert_close(2 * losses(f"+sums_stages={adopted['sums_stages']}")["loss/l1"], losses()["loss/l1"])


def test_extras_reach_the_losses():
    module, (image, mask, _) = build_module(*OWN, "model.answer=extras", KL), photo_batch(4, 32)
    expected = module.generator(image * (1 - mask), mask)[1]["kl"]
    torch.testing.assert_close(module.update(photo_batch(4, 32), step=0)[0]["loss/kl"], expected)


@pytest.mark.parametrize("answer", ["features", "one_feature", "scales", "scales_with_features"])
def test_features_and_equal_scales_leave_the_adversarial_gradients_alone(answer):
    r1 = "adversarial.r1_gamma=1"
    torch.testing.assert_close(
        gradients(r1, f"discriminator.answer={answer}"), gradients(r1, "discriminator.answer=logits")
    )


@pytest.mark.parametrize("extra", [term("logits"), MATCHING])
def test_a_term_that_calls_the_discriminator_trains_the_generator_alone(extra):
    plain, with_term = gradients(), gradients(extra)
    torch.testing.assert_close(with_term["discriminator"], plain["discriminator"], rtol=0, atol=0)
    assert not torch.allclose(with_term["generator"], plain["generator"])


def test_terms_share_the_discriminators_passes_which_leave_its_statistics_alone():
    module, calls = build_module(*OWN, "discriminator.norm=true", "adversarial.r1_gamma=1", MATCHING), []
    module.discriminator.register_forward_hook(lambda *_: calls.append(1))
    module.update(photo_batch(4, 32), step=0)
    assert len(calls) == 5  # Real and fake for each network, and R1.
    assert module.discriminator.body[1].num_batches_tracked == 2


def test_a_frozen_network_is_neither_trained_nor_stored(train):
    run = train("discriminator.pretrained=true")
    path = run.folder / "checkpoints/last.ckpt"
    assert not [key for key in torch.load(path)["state_dict"] if "pretrained" in key]
    module = inpaintlab.InpaintingGAN.load_from_checkpoint(path, allow_class=["parts.Net", "parts.Critic"]).train()
    frozen = module.discriminator.pretrained.network
    assert not frozen[1].training and not frozen[0].weight.requires_grad


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.answer=kl"], r"model \(parts.Net\).* shape \(\) as a stage.*named extra"),
        (["model.answer=edges"], r"model \(parts.Net\).*\(2, 1, 32, 32\) as a stage"),
        (["model.answer=final_first"], "final picture comes last"),
        (["model.answer=dict"], "a dict as a stage"),
        (["model.answer=detached"], "no gradient"),
        (["model.answer=raises"], r"model \(parts.Net\).*parts.py, line \d+: IndexError"),
        (["model.answer=own_generator"], "two pictures for one input"),
        (["discriminator.answer=activations"], r"discriminator \(parts.Critic\).*\(2, 4, 8, 8\) among its logits"),
        (["discriminator.answer=unclear"], "is unclear"),
        (["discriminator.answer=logits", MATCHING], "losses.matching .* returns features"),
        (["ablation=no_adversarial", MATCHING], "losses.matching .* this run has none"),
        ([KL], "losses.kl .* no extra kl"),
        ([term("per_image")], r"losses.mine \(parts.Term\).* scalar .* shape \(2,\)"),
        ([term("number")], "losses.mine .* a float"),
        ([term("constant")], "losses.mine .* no gradient"),
        (["mask=center", "mask._target_=parts.Masks", "+mask.kind=bytes"], r"mask \(parts.Masks\).* uint8"),
        (["mask=center", "mask._target_=parts.Masks", "+mask.kind=turned", "image_size=[32,48]"], r"shape \(48, 32\)"),
        (["mask=center", "mask._target_=parts.Masks", "+mask.kind=global"], "only from the generator"),
        (["+protocol.extra_metrics.m={_target_:parts.Likeness,pooled:true,higher_is_better:true}"], "metric m .* each"),
        (["+protocol.extra_metrics.m._target_=parts.Likeness"], "m.higher_is_better is not set"),
        (["+protocol.extra_metrics.psnr={_target_:parts.Likeness,higher_is_better:true}"], "no built-in metric"),
        (["model.norm=true", "micro_batch_size=1"], "would change what is learned: BatchNorm2d"),
    ],
)
def test_a_wrong_part_is_named_before_step_1(photos, overrides, message):
    short = [word for word in SHORT if not any(other.startswith(word.split("=")[0] + "=") for other in overrides)]
    with pytest.raises(InpaintlabError, match=message):
        inpaintlab.train(
            *OWN, *short, "dataset=folder", f"dataset.root={photos}", *overrides, "run_dir=run", config_dir=PLUGINS
        )
    assert not Path("run/checkpoints/last.ckpt").exists()


def test_check_tries_the_parts(photos):
    command = "check", "-cd", PLUGINS, *OWN, *SHORT, "dataset=folder", f"dataset.root={photos}"
    cli(*command, "model.answer=kl").refused("parts.Net", "named extra")
    cli(*command, "model.norm=true", "micro_batch_size=1").refused("would change what is learned")
    cli(*command, "model.answer=half", MATCHING).succeeded()


def test_nested_targets_load_again_if_they_are_torchs_layers_or_named(train):
    run = train("+model.activation={_target_:torch.nn.Sequential,_args_:[{_target_:parts.Swish}]}", "model.answer=half")
    with pytest.raises(InpaintlabError, match=r"builds parts.Swish.*allow_class=\[parts.Net,parts.Swish\]"):
        inpaintlab.load(run.folder, allow_class="parts.Net")
    assert (
        type(inpaintlab.load(run.folder, allow_class="parts.Net,parts.Swish").generator.encoder[2][0]).__name__
        == "Swish"
    )
    scores = inpaintlab.evaluate(f"checkpoint={run.folder}", "allow_class=[parts.Net,parts.Swish]")
    assert scores["metrics"] == run.results["metrics"]


def test_a_nested_target_in_a_strangers_file_is_not_called():
    arguments = {"widths": {"_target_": "os.mkdir", "_args_": ["made"]}}
    architecture = {"target": "inpaintlab.generators.ndmal.NDMAL", "arguments": arguments, "image_size": 32}
    description = json.dumps({"format_version": 2, "architecture": architecture, "step": 1})
    safetensors.torch.save_file({}, "w.safetensors", {"inpaintlab": description})
    with pytest.raises(InpaintlabError, match=r"builds os\.mkdir"):
        inpaintlab.load("w.safetensors")
    assert not Path("made").exists()


def noisy_weights(answer):
    import parts

    save_weights(Path("w.safetensors"), parts.Net(answer), Architecture("parts.Net", {"answer": answer}, 32))
    return "w.safetensors"


@pytest.mark.parametrize("answer", ["noise", "numpy_noise", "dropout"])
def test_noise_depends_on_the_seed_and_the_image_alone(answer, photos):
    weights = noisy_weights(answer)

    def scores(output, *overrides):
        inpaintlab.evaluate(
            f"checkpoint={weights}",
            f"images={photos}/val",
            "allow_class=parts.Net",
            "protocol.masks=[center]",
            f"output={output}",
            *overrides,
        )
        return {row["image"]: row["psnr"] for row in read_csv(f"{output}/per_image.csv")}

    whole = scores("whole")
    assert scores("few", "batch_size=2", "max_images=3").items() <= whole.items()
    assert not scores("other", "protocol.seed=1").items() & whole.items()

    image, mask, before = picture((32, 32)), box_mask((32, 32)), torch.get_rng_state()
    first, other = (inpaintlab.load(weights, allow_class="parts.Net", seed=seed) for seed in (0, 1))
    assert first(image, mask) == first(image, mask) != other(image, mask)
    hidden = image.copy()
    hidden.paste((1, 2, 3), mask=mask)
    assert first(hidden, mask) == first(image, mask)
    assert torch.equal(torch.get_rng_state(), before)


def test_export_holds_one_draw_of_noise_or_names_noise_as_the_cause():
    import parts

    content, difference, holds_noise = export(parts.Net("noise"), [32, 48])
    assert difference < 0.01 and holds_noise
    inputs = {"image": np.zeros((2, 3, 32, 48), np.float32), "mask": np.ones((2, 1, 32, 48), np.float32)}
    (output,) = onnxruntime.InferenceSession(content).run(None, inputs)
    assert np.array_equal(output[0], output[1]) and output[0, 0, 4:-4, 4:-4].std() > 0.05
    with pytest.raises(InpaintlabError, match="draws noise"):
        export(parts.Net("dropout"), 32)
    with pytest.raises(InpaintlabError, match="fixes the batch size"):
        export(parts.Net("counted"), 32)


@pytest.mark.parametrize(
    ("overrides", "classes", "betas"),
    [
        (["discriminator_optimizer._target_=torch.optim.RMSprop"], ["Adam", "RMSprop"], [(0.5, 0.99), None]),
        (["+discriminator_optimizer._target_=torch.optim.AdamW"], ["Adam", "AdamW"], [(0.5, 0.99)] * 2),
        (["optimizer._target_=torch.optim.RMSprop"], ["RMSprop"] * 2, [None] * 2),
    ],
)
def test_each_network_has_its_own_optimiser_class(overrides, classes, betas):
    module = build_module(*OWN, *overrides)
    module.update(photo_batch(4, 32), step=0)
    optimizers = [updater.optimizer for updater in module.updaters.values()]
    assert [type(optimizer).__name__ for optimizer in optimizers] == classes
    assert [optimizer.defaults.get("betas") for optimizer in optimizers] == betas
    assert [optimizer.defaults["lr"] for optimizer in optimizers] == [1e-3, 2e-4]


def test_a_typed_argument_that_the_optimiser_does_not_take_is_refused():
    with pytest.raises(InpaintlabError, match="betas"):
        build_module(*OWN, "optimizer._target_=torch.optim.RMSprop", "optimizer.betas=[0.1,0.2]")


def test_own_metrics_are_scored_monitored_and_ranked_in_their_direction(train, photos):
    metrics = (
        "+protocol.extra_metrics.likeness={_target_:parts.Likeness,higher_is_better:true}",
        "+protocol.extra_metrics.shift={_target_:parts.ColourShift,higher_is_better:false}",
    )
    run = train(*metrics, "monitor=likeness", "val_every=1", "optimizer.lr=0.05", "run_dir=runs/net")
    assert run.results["metrics"]["likeness"] == pytest.approx(1 - run.results["metrics"]["l1"])
    curve = [float(row["val/likeness"]) for row in read_csv("runs/net/metrics.csv")]
    assert torch.load("runs/net/checkpoints/best.ckpt")["global_step"] == np.argmax(curve) != np.argmin(curve)

    options = f"images={photos}/val", "image_size=32", "write_inputs=true", "output=runs/telea"
    telea = inpaintlab.evaluate("baseline=telea", *options, *metrics)
    assert (
        telea["protocol_id"] == run.results["protocol_id"]
        and 0 < telea["metrics"]["shift"] < run.results["metrics"]["shift"]
    )
    cli("report", "runs", "-o", "report", "--baseline", "net").succeeded()
    lines = Path("report/report.md").read_text().splitlines()
    assert any("LIKENESS ↑" in line and "SHIFT ↓" in line for line in lines)
    (compared,) = (line for line in lines if "untested" in line and "telea" in line)
    assert compared.split("|")[-3].endswith(" better ")
    assert read_json("runs/telea/results.json")["protocol"]["extra_metrics"]["shift"]["higher_is_better"] is False
