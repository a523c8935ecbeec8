"""LaMa, compiled as on a GPU, on two ranks that share the statistics of each batch normalisation."""

import os
from pathlib import Path

import pytest
import torch
from steps import compile_as_on_a_gpu
from support import cli, read_csv

from inpaintlab.generators.lama import LaMa
from inpaintlab.layers import ranks
from inpaintlab.layers.batch_norm import span_ranks


@pytest.fixture
def process_group():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_the_generator_is_one_graph_with_a_collective_for_each_normalisation(process_group):
    generator, graphs = LaMa(width=4, blocks=1), []
    span_ranks(generator)
    traced = torch.compile(generator, fullgraph=True, dynamic=False, backend=lambda g, _: graphs.append(g) or g)
    with ranks.spanning(), torch.no_grad():
        traced(torch.rand(2, 3, 32, 32), torch.zeros(2, 1, 32, 32))
    collectives = [node for node in graphs[0].graph.nodes if "all_reduce" in str(node.target)]
    assert len(collectives) == sum(isinstance(layer, torch.nn.BatchNorm2d) for layer in generator.modules())


def note_graphs():
    """Each graph leaves a line in its rank's file. `NEXT_BACKEND` then runs it."""

    def backend(graph, inputs):
        with Path(f"graphs-{torch.distributed.get_rank()}").open("a") as file:
            print("graph", file=file)
        return torch._dynamo.lookup_backend(os.environ["NEXT_BACKEND"])(graph, inputs)

    compile_as_on_a_gpu()
    torch.compiler.set_stance(force_backend=backend)
    torch._dynamo.config.fail_on_recompile_limit_hit = True


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_each_network_stays_one_graph_and_learns_what_one_rank_does(tiny, backend):
    command = *tiny, "model=lama", "recipe=lama", "losses.perceptual.weight=0", "batch_size=4", "steps=2"
    command += "optimizer.lr=1e-4", "+optimizer.eps=1e-1"  # Adam would blow up the rounding of a small gradient.
    cli(*command, "run_dir=1").succeeded()
    compiled = {"setup": note_graphs, "env": {"NEXT_BACKEND": backend}}
    cli(*command, "devices=2", "compile=true", "run_dir=2", **compiled).succeeded()
    for rank in (0, 1):
        # The compiler's trial, the generator, the losses with the discriminator inside, and the discriminator.
        assert len(Path(f"graphs-{rank}").read_text().split()) == 4
    alone, shared = (torch.load(f"{devices}/checkpoints/last.ckpt") for devices in (1, 2))
    torch.testing.assert_close(shared["state_dict"], alone["state_dict"], rtol=0, atol=2e-5)
    for column in ("loss/r1", "grad_norm/generator", "grad_norm/discriminator"):
        found, expected = (float(read_csv(f"{run}/metrics.csv")[1][column]) for run in (2, 1))
        assert found == pytest.approx(expected, rel=1e-3), column
