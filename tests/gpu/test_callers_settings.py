"""A caller's TF32 settings and a GPU without enough memory."""

from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from support import PLUGINS, PROCESSES, QUICK, box_mask, cli, picture, save

import inpaintlab
from inpaintlab.layers.precision import matmul_precision

CALLERS = [
    "pass",
    "torch.set_float32_matmul_precision('medium')",
    "torch.backends.cudnn.allow_tf32 = False",
    "torch.backends.fp32_precision = 'tf32'",
    "torch.backends.cuda.matmul.fp32_precision = 'tf32'; torch.backends.cudnn.conv.fp32_precision = 'ieee'",
]
OLDER = ["get_float32_matmul_precision()", "backends.cuda.matmul.allow_tf32", "backends.cudnn.allow_tf32"]
NEWER = [f"backends.{name}.fp32_precision" for name in ("cuda.matmul", "cudnn.conv", "mkldnn.matmul", "mkldnn.conv")]


def read(setting):
    try:
        return eval(f"torch.{setting}")
    except RuntimeError:
        return "contradicted"


def train_as(caller, words):
    """In a process of its own, since torch cannot take all of these back."""
    exec(caller)
    before, inside = [read(setting) for setting in OLDER + NEWER], {}
    for precision in ("tf32", "ieee"):
        with matmul_precision(precision):
            inside[precision] = [read(setting) for setting in OLDER + NEWER]
    results = inpaintlab.train(*words, config_dir=PLUGINS).results
    assert [read(setting) for setting in OLDER + NEWER] == before
    return inside, results["metrics"]


def test_a_callers_settings_change_no_result_and_are_put_back(tiny, tmp_path):
    words = [word for word in (*tiny, *QUICK) if "=" in str(word)]
    with ProcessPoolExecutor(1, PROCESSES, max_tasks_per_child=1) as pool:
        calls = [pool.submit(train_as, caller, [*words, f"run_dir={tmp_path}/{n}"]) for n, caller in enumerate(CALLERS)]
        outcomes = [call.result(120) for call in calls]
    for inside, metrics in outcomes:
        # Lightning reads the older settings on an Ampere GPU, and so does Inductor.
        assert inside["tf32"] == ["high", True, True, "tf32", "tf32", "ieee", "ieee"]
        assert inside["ieee"] == ["highest", False, False, "ieee", "ieee", "ieee", "ieee"]
        assert metrics == outcomes[0][1]


def test_predict_convolves_without_tf32(trained):
    inpainter, seen = inpaintlab.load(trained["ndmal"]), []
    inpainter.generator.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.conv.fp32_precision))
    inpainter(picture(), box_mask())
    assert set(seen) == {"ieee"} and torch.backends.cudnn.conv.fp32_precision == "tf32"


def run_out_of_memory_after_loading():
    from inpaintlab.inference.weights import Weights

    build = Weights.build

    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    def build_and_fail(*arguments):
        generator = build(*arguments)
        generator.register_forward_hook(fail)
        return generator

    Weights.build = build_and_fail


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_running_out_of_memory_is_one_line_with_a_remedy(trained, tmp_path, command):
    photo, mask = save(picture(), tmp_path / "photo.png"), save(box_mask(), tmp_path / "mask.png")
    words = (
        [trained["ndmal"], photo, mask, "-o", "out.png"] if command == "predict" else [f"checkpoint={trained['ndmal']}"]
    )
    cli(command, *words, setup=run_out_of_memory_after_loading).refused("out of memory", "Try a smaller")
