"""One result, however the batch is split over ranks and into parts."""

from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from steps import build_module, compile_as_on_a_gpu, gradients_of, photo_batch
from support import QUICK, cli, read_csv, slow
from torch import nn

from inpaintlab import InpaintlabError, build_datamodule
from inpaintlab.discriminators import StyleGAN2
from inpaintlab.training.passes import Passes
from inpaintlab.training.splitting import Splitting

SMALL_GAN = "model=ndmal", "recipe=basic", "discriminator=stylegan2", "adversarial.r1_gamma=10", "optimizer.lr=0"


@pytest.mark.parametrize("ranks", [2, slow(4)])
def test_several_ranks_agree_with_one_under_mswtns_recipe(tiny, ranks):
    # Adam would blow the rounding of a near-zero gradient up to a whole step.
    options = "recipe=mswtn", "batch_size=4", "steps=3", "adversarial.r1_every=2", "+optimizer.eps=1e-3"
    for devices in (1, ranks):
        cli(*tiny, *options, "val_images=2", "test_images=2", f"devices={devices}", f"run_dir={devices}").succeeded()
    alone, split = (torch.load(f"{devices}/checkpoints/last.ckpt")["state_dict"] for devices in (1, ranks))
    torch.testing.assert_close(split, alone, rtol=0, atol=2e-5)
    for column in ("loss/r1", "grad_norm/generator", "grad_norm/discriminator"):
        found, expected = (float(read_csv(f"{run}/metrics.csv")[1][column]) for run in (ranks, 1))
        assert found == pytest.approx(expected, rel=1e-4), column


def test_a_pass_with_collectives_is_never_recorded_or_split(monkeypatch):
    settings, networks = build_module(*SMALL_GAN).settings, [StyleGAN2(4, 1)]
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    passes = Passes(settings, networks, cuda_graphs=True)
    assert passes.graphs is None and passes.splitting.smaller_part(2, 2) is None
    with pytest.raises(InpaintlabError, match="cuda_graphs=true cannot hold at 2 images"):
        Passes(settings.model_copy(update={"cuda_graphs": True}), networks, cuda_graphs=True)


def run_out_of_memory_above(module, most):
    def hook(_, inputs):
        if len(inputs[0]) > most:
            raise torch.OutOfMemoryError

    module.generator.register_forward_pre_hook(hook)
    return module


@pytest.mark.slow
def test_ranks_that_exchange_features_can_be_compiled(tiny):
    options = *QUICK, "recipe=basic", "discriminator=stylegan2", "adversarial.r1_gamma=1", "batch_size=4"
    cli(*tiny, *options, "run_dir=1").succeeded()
    cli(*tiny, *options, "run_dir=2", "devices=2", "compile=true", setup=trace_without_kernels).succeeded()
    for column in ("loss/r1", "grad_norm/generator", "grad_norm/discriminator"):
        found, expected = (float(read_csv(f"{run}/metrics.csv")[1][column]) for run in (2, 1))
        assert found == pytest.approx(expected, rel=1e-4), column


def trace_without_kernels():
    compile_as_on_a_gpu()
    torch.compiler.set_stance(force_backend="aot_eager")


def test_parts_and_the_fallback_keep_stylegan2s_groups():
    options, batch = (*SMALL_GAN, "batch_size=12"), photo_batch(12, 32)
    whole = gradients_of(build_module(*options), batch)
    for module in (build_module(*options, "micro_batch_size=8"), run_out_of_memory_above(build_module(*options), 7)):
        torch.testing.assert_close(gradients_of(module, batch), whole, atol=1e-5, rtol=1e-4)
    with pytest.raises(torch.OutOfMemoryError):
        gradients_of(run_out_of_memory_above(build_module(*options), 3), batch)
    with pytest.raises(InpaintlabError, match=r"micro_batch_size=6 would change .* groups of 4 .* 4, 8 or null"):
        build_module(*options, "micro_batch_size=6")


def test_a_study_refuses_parts_that_cut_a_group_before_it_launches(tiny):
    Path("study.yaml").write_text("{question: '?', grids: [{sweep: ['micro_batch_size=2,4']}]}")
    cli("study", ".", *tiny[1:], *SMALL_GAN, "batch_size=8").refused("Nothing was launched", "micro_batch_size=2 would")


def test_the_fallback_compiles_for_no_size_that_fails():
    module, compiled = build_module("model=ndmal", "recipe=reconstruction", "batch_size=8"), []
    generator, batch = module.gan_step.generator, photo_batch(8, 32)

    def backend(graph, inputs):
        compiled.append(len(inputs[0]))
        return graph

    def forward(masked, mask, double=torch.compile(lambda x: 2 * x, backend=backend, dynamic=False)):  # noqa: B008
        if len(double(masked)) > 1:
            raise torch.OutOfMemoryError
        return generator(masked, mask)

    module.gan_step.generator = forward
    for step in range(2):
        module.update(batch, step)
    assert compiled == [8, 1]


def test_a_resumed_run_knows_the_size_that_fits_unless_memory_is_used_otherwise(tiny):
    command = [*tiny, *QUICK, "batch_size=8", "model.trouble=memory", "run_dir=run"]
    assert "Out of memory" in cli(*command).succeeded().output
    assert "Out of memory" not in cli(*command, "steps=3").succeeded().output
    assert "Out of memory" in cli(*command, "steps=4", "micro_batch_size=4").succeeded().output


def test_scoring_goes_on_in_smaller_batches_when_memory_runs_out(tiny):
    def errors(most):
        generator = run_out_of_memory_above(build_module("model=ndmal", "recipe=reconstruction"), most).generator
        return [score.error for score in build_datamodule(*tiny[1:]).test.run(generator.eval(), torch.device("cpu"))]

    assert errors(most=2) == pytest.approx(errors(most=7), rel=1e-3)
    with pytest.raises(torch.OutOfMemoryError):
        errors(most=0)


class WholeBatch(nn.Module):
    def group_size(self, batch_size):
        return batch_size


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 4), st.sampled_from([WholeBatch(), StyleGAN2(4, 1)]))
def test_a_part_is_accepted_exactly_if_it_keeps_the_groups(share, size, ranks, layer):
    def groups(*pieces):
        return [group for piece in pieces for group in piece.view(-1, layer.group_size(len(piece))).tolist()]

    batch, splitting = torch.arange(share * ranks), Splitting([nn.Sequential(layer)], ranks)
    parts = [part for own in batch.split(share) for part in own.split(size)]
    assert splitting.spans_ranks(share) == (groups(*batch.split(share)) != groups(batch))
    if size >= share or groups(*parts) == groups(batch):
        splitting.require_part(size, share)
    else:
        with pytest.raises(InpaintlabError, match="would change what is learned"):
            splitting.require_part(size, share)
    if smaller := splitting.smaller_part(share, share):
        assert groups(*(part for own in batch.split(share) for part in own.split(smaller))) == groups(batch)
