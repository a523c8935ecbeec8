"""Batch normalisation over ranks, in the moving average, and under recomputation."""

import pytest
import torch
from steps import build_module, compile_as_on_a_gpu, photo_batch
from support import PLUGINS, cli, slow

from inpaintlab.layers.batch_norm import BatchNorm

NORMED = "model=net", "recipe=basic", "discriminator=critic", "model.norm=true", "discriminator.norm=true"


@pytest.mark.parametrize("options", [[], slow(["compile=true"])], ids=["eager", "compiled"])
def test_two_ranks_learn_what_one_does_with_r1_matching_and_augmentation(photos, options):
    command = "train", "-cd", PLUGINS, *NORMED, "dataset=folder", f"dataset.root={photos}", "image_size=32", "steps=3"
    command += "batch_size=2", "accelerator=cpu", "adversarial.r1_gamma=10", "adversarial.r1_every=1"
    command += "+losses.matching={weight:1,_target_:inpaintlab.losses.FeatureMatching}", "+optimizer.eps=1e-3"
    command += "discriminator_augment=diffaugment", "augment=strong"
    cli(*command, "run_dir=1").succeeded()
    cli(*command, *options, "devices=2", "run_dir=2", setup=compile_as_on_a_gpu).succeeded()
    alone, shared = (torch.load(f"{devices}/checkpoints/last.ckpt")["state_dict"] for devices in (1, 2))
    assert alone["discriminator.body.1.running_mean"].any() and alone["average.network.encoder.1.running_mean"].any()
    torch.testing.assert_close(shared, alone, rtol=0, atol=5e-6)


def test_the_average_averages_the_statistics_and_never_updates_them_itself():
    module = build_module(*NORMED, "ema_half_life=4").train()
    average, live = module.inference_generator.encoder[1], module.generator.encoder[1]
    module(*photo_batch(4, 32)[:2])
    assert not average.running_mean.any()
    live.running_mean.fill_(1)
    module.average.update(module.generator, batch_size=4, step=1000)
    assert average.running_mean.tolist() == [0.5] * 4


def test_recomputing_activations_counts_a_batch_once():
    plain, recomputing = (build_module(*NORMED, f"activation_checkpointing={value}") for value in (False, True))
    for module in (plain, recomputing):
        module.update(photo_batch(4, 32), step=0)
    torch.testing.assert_close(recomputing.state_dict(), plain.state_dict())


def test_our_layer_keeps_its_digits_on_a_large_channels_last_batch():
    x = (1 + 0.1 * torch.randn(8, 4, 256, 256)).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(BatchNorm(4)(x), torch.nn.BatchNorm2d(4).double()(x.double()).float(), atol=2e-5, rtol=0)
