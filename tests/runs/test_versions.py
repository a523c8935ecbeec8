"""A built-in component that computes something else must say so with a new version, or old runs would go on with it.

After raising its version in `components.py`, store the new outputs with `make stored-outputs`.
"""

import json
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
from steps import build_module, photo_batch
from support import PLUGINS, ROOT, box_mask, read_json, save

from inpaintlab.builders import build, mask_sampler
from inpaintlab.components import BUILT_IN, targets_in
from inpaintlab.launch.plan import Planner
from inpaintlab.runs.identity import code_components

STORED = ROOT / "tests/stored/components.json"
EXTRA = "model.answer=extras +losses.own={weight:1,_target_:inpaintlab.losses.Extra,name:kl}"
MIRRORED = "prefill=mirror losses.rms.weight=2 adversarial.ramp=10000 ~losses.perceptual"  # As the changelog says
CASES = [
    "model=mswtn recipe=mswtn mask=large",
    "model=ndmal recipe=ndmal mask=lama_thick",
    "model=lama recipe=lama losses.perceptual.network=resnet18 mask=mixture",
    "model=lama recipe=fast schedule.warmup=1 steps=4 mask=center",
    f"model=lama recipe=fast schedule.warmup=1 steps=4 mask=center {MIRRORED}",
    "model=lama recipe=basic discriminator=patchgan adversarial=hinge mask=folder mask.root=masks",
    "model=net recipe=reconstruction mask=border",
    f"model=net recipe=reconstruction {EXTRA} mask=nvidia_train mask.root=masks",
]


def versions_in(case):
    settings = Planner("train", PLUGINS).one(["size=tiny", *case.split()]).training
    return {target: BUILT_IN[target].version for target in targets_in(code_components(settings)) if target in BUILT_IN}


def outputs_of(case):
    """The losses of two steps from the first weights, the learning rates, and a summary of some masks."""
    save(box_mask((64, 64), (4, 8, 24, 20)), Path("masks/box.png"))
    module = build_module(*case.split(), "batch_size=2")
    outputs = {}
    for step in range(2):
        values, _ = module.update(photo_batch(2, 32, step), step)
        outputs |= {f"{name} {step}": float(value) for name, value in values.items() if name.startswith("loss/")}
    if module.settings.schedule:
        outputs |= {f"lr {step}": build(module.settings.schedule, "schedule")(step) for step in range(4)}
    sampler, rng = mask_sampler(module.settings.mask), np.random.default_rng(0)
    masks = [np.flatnonzero(sampler(256, 256, rng)) / 256**2 for _ in range(6)]
    return outputs | {f"mask {number}": float(hole.sum() / 1e4) for number, hole in enumerate(masks)}


def is_close(outputs, stored):
    return outputs == pytest.approx(stored, rel=0.003, abs=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_components_of_the_stored_versions_give_the_stored_outputs(case):
    stored = read_json(STORED)[case]
    assert versions_in(case) == stored["versions"]
    assert is_close(outputs_of(case), stored["outputs"])


def test_every_component_that_decides_a_result_is_in_some_case():
    covered = {target for case in read_json(STORED).values() for target in case["versions"]}
    assert covered == {target for target in BUILT_IN if not target.startswith("inpaintlab.data.")}


if __name__ == "__main__":
    torch.set_num_threads(1)
    before = read_json(STORED) if STORED.exists() else {}
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        now = {case: {"versions": versions_in(case), "outputs": outputs_of(case)} for case in CASES}
    for case in before.keys() & now.keys():
        if before[case]["versions"] == now[case]["versions"]:
            assert is_close(now[case]["outputs"], before[case]["outputs"]), f"{case}: raise a component's version"
            now[case] = before[case]
    STORED.write_text(json.dumps(now, indent=1) + "\n")
