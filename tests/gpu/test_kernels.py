"""The compiler builds each model's kernels, forward and backward, for a recent GPU and for an old one."""

import pytest
from rehearsal import Stage, build_kernels, needs_a_cuda_build, with_fault
from support import choices

pytestmark = [pytest.mark.slow, needs_a_cuda_build]
ARCHITECTURES = {"H100": 90, "T4": 75}
# Further levels and windows would only repeat the same kernels at other sizes.
SHALLOW = {
    "mswtn": ["model.windows=[4,8]", "model.refinement_widths=[4,8]"],
    "ndmal": ["model.widths=[4,8]"],
}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def card(request):
    return request.param


@pytest.fixture(scope="module")
def stage(card):
    """One for each card, since the compiler remembers what it has learnt of a device."""
    with Stage() as stage:
        yield stage


@pytest.mark.parametrize("model", choices("model"))
def test_a_models_kernels_build(stage, card, model):
    options = f"model={model}", "recipe=reconstruction", *SHALLOW.get(model, [])
    built = stage(build_kernels, *options, card=card, seconds=1200)
    print(len(built), "kernels")
    assert len(built) > 30 and set(built) == {ARCHITECTURES[card]}  # The loss by itself has a handful.


@pytest.mark.parametrize("recipe", ["fast", "mswtn"])
def test_a_recipes_discriminator_and_losses_build(stage, card, recipe):
    built = stage(build_kernels, *with_fault("none"), f"recipe={recipe}", card=card, seconds=1200)
    print(len(built), "kernels")
    assert len(built) > 30 and set(built) == {ARCHITECTURES[card]}


def test_a_type_that_the_card_lacks_is_caught(stage, card):
    if card == "H100":
        assert stage(build_kernels, *with_fault("float8"), card=card)
    else:
        with pytest.raises(RuntimeError, match="fp8e4nv not supported"):
            stage(build_kernels, *with_fault("float8"), card=card)
