"""What must hold for every model and ablation in conf/."""

from functools import partial

import pytest
import torch
import yaml
from steps import build_module, compile_as_on_a_gpu, gradients_of
from support import PLUGINS, ROOT, choices

import inpaintlab
from inpaintlab.config.schema import Train, validate
from inpaintlab.contracts import Batch
from inpaintlab.launch.plan import Planner
from inpaintlab.outputs import Generated
from inpaintlab.training.acceleration import Acceleration
from inpaintlab.training.discriminator_view import View


def variants():
    for model in choices("model"):
        keys = yaml.safe_load((ROOT / f"conf/model/{model}.yaml").read_text())["model"]
        for ablation in choices("ablation"):
            patch = yaml.safe_load((ROOT / f"conf/ablation/{ablation}.yaml").read_text()) or {"model": {}}
            if "model" in patch and set(patch["model"]) <= set(keys):
                yield model, ablation


@pytest.fixture(params=list(variants()), ids="-".join)
def generator(request):
    torch.manual_seed(0)
    return inpaintlab.build_generator(request.param[0], "size=tiny", f"ablation={request.param[1]}")


def inputs(count=3, size=64):
    torch.manual_seed(1)
    mask = torch.zeros(count, 1, size, size)
    for index in range(count):
        mask[index, :, 3 * index : size - 9, 5 : size - 7 * index] = 1
    return torch.rand(count, 3, size, size), mask


def test_all_seven_architecture_ablations_are_walked():
    assert len({ablation for _, ablation in variants()} - {"none"}) == 7


@pytest.mark.parametrize("bf16", [False, True])
def test_every_parameter_gets_a_finite_gradient(generator, bf16):
    image, mask = inputs()
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        final = generator(image * (1 - mask), mask)[-1]
    (final - image).square().mean().backward()
    for name, parameter in generator.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), name
        assert parameter.grad.any() or parameter.ndim == 1, name


def test_hidden_pixels_never_affect_the_output(generator):
    image, mask = inputs()
    poisoned = image.masked_fill(mask > 0, torch.nan)
    torch.testing.assert_close(generator(poisoned, mask), generator(image * (1 - mask), mask), rtol=0, atol=0)


@pytest.mark.parametrize("hole", [0.0, 1.0])
def test_empty_and_full_masks_give_finite_output_and_gradients(generator, hole):
    image, mask = inputs()
    stages = generator(image * (1 - hole), torch.full_like(mask, hole))
    assert {stage.shape for stage in stages} == {image.shape}
    sum(stages).mean().backward()
    assert all(tensor.isfinite().all() for tensor in (*stages, *(p.grad for p in generator.parameters())))


def test_output_does_not_depend_on_batch_mates(generator):
    image, mask = inputs()
    together = generator.eval()(image, mask)[-1]
    alone = torch.cat([generator(image[[index]], mask[[index]])[-1] for index in range(3)])
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("model", choices("model"))
@pytest.mark.parametrize("recipe", choices("recipe"))
def test_each_model_takes_a_step_of_each_recipe_with_one_generator_pass(model, recipe):
    module, passes = build_module(f"model={model}", f"recipe={recipe}"), []
    networks = [network for network in (module.generator, module.discriminator) if network]
    before = [[p.clone() for p in network.parameters()] for network in networks]
    module.generator.register_forward_hook(lambda *_: passes.append(1))
    losses, _ = module.update(Batch(*inputs(4, 32), torch.arange(4)), step=0)
    assert all(loss.isfinite() for loss in losses.values()) and len(passes) == 1
    assert ("loss/discriminator" in losses) == (recipe not in ("reconstruction", "muon"))
    assert ("loss/r1" in losses) == (recipe in ("mswtn", "lama"))
    for network, old in zip(networks, before):
        assert all(not torch.equal(p, q) for p, q in zip(network.parameters(), old) if p.ndim > 1 and p.requires_grad)


@pytest.mark.parametrize("model", choices("model"))
def test_networks_and_losses_trace_without_a_graph_break(model):
    module, (image, mask) = build_module(f"model={model}"), inputs(2, 32)

    def trace(network, *arguments):
        traced = torch.compile(network, fullgraph=True, dynamic=False, backend="eager")(*arguments)
        torch.testing.assert_close(traced, network(*arguments), atol=1e-4, rtol=1e-4)
        return traced

    stages = [stage.detach().requires_grad_() for stage in trace(module.generator, image, mask)]
    trace(module.discriminator, stages[-1], image, mask)
    losses = partial(module.objective, Generated(tuple(stages), {}), image, mask)
    trace(lambda: losses(View(module.discriminator, image, mask)))


def gradients(*overrides):
    found = gradients_of(build_module("optimizer.lr=0", *overrides), Batch(*inputs(4, 32), torch.arange(4)))
    return list(found.values())


@pytest.mark.parametrize("model", choices("model"))
@pytest.mark.parametrize(
    "option",
    ["micro_batch_size=3", "activation_checkpointing=true", pytest.param("compile=true", marks=pytest.mark.slow)],
)
def test_ways_of_saving_memory_or_time_give_the_same_gradients(model, option, monkeypatch):
    compile_as_on_a_gpu(monkeypatch.setattr)
    common = f"model={model}", "recipe=basic", "adversarial.r1_gamma=1"
    if model == "lama" and option.startswith("micro"):
        common += ("freeze=['*.1','*.norm']",)  # Live batch normalisation cannot take a batch in parts.
    torch.testing.assert_close(gradients(*common, option), gradients(*common), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_compiled_discriminator_learns_after_it_has_judged_the_originals_frozen(monkeypatch):
    compile_as_on_a_gpu(monkeypatch.setattr)
    common = "model=lama", "recipe=fast"
    with torch.compiler.set_stance(force_backend="aot_eager"):
        torch.testing.assert_close(gradients(*common, "compile=true"), gradients(*common), atol=1e-4, rtol=1e-4)


def test_clipping_bounds_the_gradient_norm():
    norm = torch.stack([g.norm() for g in gradients("recipe=reconstruction", "clip_norm=0.001")]).norm()
    assert norm == pytest.approx(0.001, rel=1e-3)


def test_lazy_r1_is_scaled_by_half_gamma_times_its_interval():
    plain, lazy, same = (
        torch.cat(
            [
                g.flatten()
                for g in gradients("recipe=basic", f"adversarial.r1_gamma={gamma}", f"adversarial.r1_every={every}")
            ]
        )
        for gamma, every in ((0, 1), (2, 16), (32, 1))
    )
    torch.testing.assert_close(lazy, same)
    assert not torch.allclose(lazy, plain)


def test_average_follows_its_half_life_after_a_ramp():
    module = build_module("recipe=reconstruction", "ema_half_life=8")
    average, live = next(module.average.parameters()), next(module.generator.parameters())
    for step, kept in ((1, 0.5**20), (1000, 0.5**0.5)):
        average.fill_(1)
        live.data.fill_(0)
        module.average.update(module.generator, 4, step)
        assert average.mean().item() == pytest.approx(kept, abs=1e-6)


@pytest.mark.slow
def test_compiling_keeps_the_fp32_parts_of_the_backward_pass(monkeypatch):
    """In fp16 the style loss's gradient would underflow to 0."""
    compile_as_on_a_gpu(monkeypatch.setattr)
    options = "model=mswtn", "model.depths=[1]", "adversarial.weight=0", "losses.perceptual.weight=0", "precision=fp16"
    (eager,) = gradients(*options)
    with torch.compiler.set_stance(force_backend="aot_eager"):
        (compiled,) = gradients(*options, "compile=true")
    assert (compiled - eager).norm() < 1e-3 * eager.norm()


def test_on_a_cpu_equal_blocks_are_compiled_once_and_only_for_training():
    options, graphs = ("model=mswtn", "model.depths=[3]", "model.windows=[4]", "recipe=basic", "optimizer.lr=0"), []
    with torch.compiler.set_stance("force_eager"):  # Trying the compiler would build a kernel.
        module, batch = build_module(*options, "compile=true"), Batch(*inputs(4, 32), torch.arange(4))
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph):
        compiled = list(gradients_of(module, batch).values())
        module.generator(*inputs(1, 64))
    assert len(graphs) == 2  # Plain windows and shifted ones.
    torch.testing.assert_close(compiled, gradients(*options), atol=1e-4, rtol=1e-4)


def test_cuda_graphs_are_for_our_own_parts_on_a_gpu():
    def records(device, *overrides):
        job = Planner("train", PLUGINS).one(["cuda_graphs=auto", "precision=fp32", *overrides])
        return Acceleration.of(validate(Train, job.settings), torch.device(device), 1).cuda_graphs

    assert records("cuda") and records("cuda", "model=troublesome", "cuda_graphs=true")
    assert not records("cpu") and not records("cuda", "cuda_graphs=false")
    for part in ("model", "discriminator", "adversarial.loss", "losses.style"):
        assert not records("cuda", f"{part}._target_=mine.Part")
    with pytest.raises(inpaintlab.InpaintlabError, match="needs a GPU"):
        records("cpu", "cuda_graphs=true")
