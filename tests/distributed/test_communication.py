"""What the ranks send each other in a step, and when."""

from pathlib import Path

import torch.distributed as dist
from support import cli

from inpaintlab.losses import Hinge


def note_calls():
    def noting(function, describe):
        def call(*arguments, **named):
            if dist.is_initialized() and dist.get_rank() == 0:
                with Path("calls").open("a") as file:
                    file.write(describe(*arguments, **named))
            return function(*arguments, **named)

        return call

    def describe_reduction(tensor, *_, async_op=False, **__):
        return "send " if async_op and tensor.is_floating_point() else ""

    dist.all_reduce = noting(dist.all_reduce, describe_reduction)
    dist.broadcast = noting(dist.broadcast, lambda *_, **__: "broadcast ")
    Hinge.generator = noting(Hinge.generator, lambda *_: "generator ")
    Hinge.discriminator = noting(Hinge.discriminator, lambda *_: "discriminator ")


def test_the_generators_gradients_travel_during_the_discriminators_pass_and_nothing_is_broadcast(tiny):
    cli(*tiny, "devices=2", "batch_size=4", "micro_batch_size=1", "run_dir=run", setup=note_calls).succeeded()
    calls = Path("calls").read_text().rpartition("broadcast")[2].split()  # After the first weights
    step = ["generator", "generator", "send", "discriminator", "discriminator", "send"]
    assert calls == step * 4
