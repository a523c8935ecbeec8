"""Training, validation, scoring and filling on a pretended GPU, where all that passes to or from the host is seen."""

from collections import Counter
from itertools import product

import pytest
from rehearsal import BATCH, Stage, fit, load_and_fill, needs_a_cuda_build, rehearse, with_fault
from support import ROOT, choices, slow

pytestmark = needs_a_cuda_build

# The pixels and the hole go up, the output is checked to be finite, and it comes down.
FILLING = Counter(upload=2, sync=1, download=1)


def scoring(stages, metrics=5):
    """For one batch. Down come each stage's picture, each metric, the error that ranks cases, and two cautions."""
    return Counter(upload=2, sync=1, download=stages + metrics + 3)


@pytest.fixture(scope="module")
def stage():
    with Stage() as stage:
        yield stage


def kinds(events):
    return Counter(event.kind for event in events)


def faults(report, test_set=None):
    """For each kind of work whose events are not exactly those that must happen, all its events."""
    expected = {"training": Counter(), "validation": scoring(report.stages), "filling": FILLING}
    expected["scoring"] = test_set or scoring(report.stages)
    return {work: getattr(report, work) for work in expected if kinds(getattr(report, work)) != expected[work]}


def pairs():
    """The quick ones have each model under the cheapest recipe, and each recipe under the cheapest model."""
    for model, recipe in product(choices("model"), choices("recipe")):
        yield (model, recipe) if model == "lama" or recipe == "reconstruction" else slow(model, recipe)


@pytest.mark.parametrize(("model", "recipe"), list(pairs()))
def test_only_the_copies_that_must_happen_do(stage, model, recipe):
    report = stage(rehearse, f"model={model}", f"recipe={recipe}")
    assert report.acceleration.precision == "bf16" and report.replays
    assert not faults(report)


@pytest.mark.slow
@pytest.mark.parametrize("model", choices("model"))
def test_so_it_is_in_fp32_with_recomputation(stage, model):
    report = stage(rehearse, f"model={model}", "activation_checkpointing=true", card="T4")
    assert report.acceleration.precision == "fp32" and report.replays
    assert not faults(report)


def test_metrics_with_networks_add_only_their_own_copies(stage):
    report = stage(rehearse, *with_fault("none"), "protocol=perceptual", "protocol.masks=[large]")
    networks = Counter(move=2)  # To the GPU and back.
    lpips = Counter(sync=1)  # To skip a tile that has not changed.
    dinov2 = Counter(upload=1, download=2)  # Which originals the cache lacks; their features and the fills'.
    texture = Counter(sync=1 + BATCH, download=BATCH)  # To skip a tile without holes; each image's vectors.
    assert not faults(report, scoring(stages=1, metrics=6) + networks + lpips + dinov2 + texture)


def test_a_stored_model_loads_onto_the_gpu_and_fills(stage):
    assert kinds(stage(load_and_fill, ROOT / "tests/stored/format1/ndmal")) == FILLING


def test_a_trainer_adds_only_the_batch_until_it_logs(stage):
    options = {"max_steps": 4, "log_every_n_steps": 4, "val_check_interval": 4, "num_sanity_val_steps": 0}
    steps, metrics = stage(fit, *with_fault("none"), "recipe=basic", "cuda_graphs=true", **options)
    assert [kinds(events) for events in steps[1:3]] == [Counter(upload=3)] * 2, steps
    assert kinds(steps[3])["download"] == 1 and {"loss/generator", "val/psnr"} <= metrics


EVERYWHERE = {"training", "validation", "scoring", "filling"}


@pytest.mark.parametrize(
    ("fault", "kind", "works"),
    [
        ("mixed_devices", "mixed", EVERYWHERE),
        ("branch_on_a_value", "sync", EVERYWHERE),
        ("mask_as_an_index", "sync", EVERYWHERE),
        ("constant_from_the_host", "upload", EVERYWHERE),
        ("copy_to_the_host", "download", EVERYWHERE),
        ("sync_in_backward", "sync", {"training"}),
        ("changing_number", "frozen", {"training"}),
        ("changing_host_scalar", "frozen", {"training"}),
        ("replaced_buffer", "frozen", {"training"}),
    ],
)
def test_a_planted_fault_is_caught_at_its_line(stage, fault, kind, works):
    found = faults(stage(rehearse, *with_fault(fault), "cuda_graphs=true"))
    assert set(found) == works
    for events in found.values():
        assert kind in {event.kind for event in events if event.place.startswith("planted_faults")}


def test_the_learned_prior_adds_no_copy(stage, tiny_mae):
    report = stage(rehearse, "model=lama", "recipe=fast", "prefill=mae", f"prefill.prior={tiny_mae}")
    assert report.replays and not faults(report)
