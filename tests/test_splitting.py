"""One result, however the batch is split over ranks and into parts."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from steps import build_module, gradients_of, photo_batch
from support import cli, read_csv
from torch import nn

from inpaintlab import InpaintlabError
from inpaintlab.discriminators import StyleGAN2
from inpaintlab.training.splitting import Splitting

SMALL_GAN = "model=ndmal", "recipe=basic", "discriminator=stylegan2", "adversarial.r1_gamma=10", "optimizer.lr=0"


def test_one_two_and_four_ranks_agree_under_mswtns_recipe(tiny):
    # Adam would blow the rounding of a near-zero gradient up to a whole step.
    options = "recipe=mswtn", "batch_size=4", "steps=3", "adversarial.r1_every=2", "+optimizer.eps=1e-3"
    for devices in (1, 2, 4):
        cli(*tiny, *options, "val_images=2", "test_images=2", f"devices={devices}", f"run_dir={devices}").succeeded()
    alone, *split = (torch.load(f"{devices}/checkpoints/last.ckpt")["state_dict"] for devices in (1, 2, 4))
    for devices, state in zip((2, 4), split):
        torch.testing.assert_close(state, alone, rtol=0, atol=2e-5)
        for column in ("loss/r1", "grad_norm/generator", "grad_norm/discriminator"):
            found, expected = (float(read_csv(f"{run}/metrics.csv")[1][column]) for run in (devices, 1))
            assert found == pytest.approx(expected, rel=1e-4), column


def run_out_of_memory_above(module, most):
    def hook(_, inputs):
        if len(inputs[0]) > most:
            raise torch.OutOfMemoryError

    module.generator.register_forward_pre_hook(hook)
    return module


def test_parts_and_the_fallback_keep_stylegan2s_groups():
    options, batch = (*SMALL_GAN, "batch_size=12"), photo_batch(12, 32)
    whole = gradients_of(build_module(*options), batch)
    for module in (build_module(*options, "micro_batch_size=8"), run_out_of_memory_above(build_module(*options), 7)):
        torch.testing.assert_close(gradients_of(module, batch), whole, atol=1e-5, rtol=1e-4)
    with pytest.raises(torch.OutOfMemoryError):
        gradients_of(run_out_of_memory_above(build_module(*options), 3), batch)
    with pytest.raises(InpaintlabError, match=r"micro_batch_size=6 would change .* groups of 4 .* 4, 8 or null"):
        build_module(*options, "micro_batch_size=6")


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
