"""A machine on which `torch.compile` cannot work, because its C++ compiler is missing or lacks Python's headers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import QUICK, ROOT, box_mask, cli, picture, save

from inpaintlab.layers import compiling
from inpaintlab.training import acceleration
from inpaintlab.training.acceleration import Acceleration

STORED = ROOT / "tests/stored/format1/ndmal"


def use_compiler():
    """Inductor reads CXX when it is imported, which was before this process was forked."""
    torch._inductor.config.cpp.cxx = (None, os.environ["CXX"])


def with_compiler(path):
    return {"env": {"CXX": str(path), "TORCHINDUCTOR_CACHE_DIR": str(Path("cache").absolute())}, "setup": use_compiler}


def compiler_without_headers():
    script = Path("g++").absolute()
    drop_pythons = 'for word; do shift; case "$word" in -I*include/python3*) ;; *) set -- "$@" "$word";; esac; done'
    script.write_text(f'#!/bin/sh\n{drop_pythons}\nexec g++ "$@"\n')
    script.chmod(0o755)
    return script


def assert_one_line(outcome, *words):
    (line,) = [line for line in outcome.refused(*words).output.splitlines() if "torch.compile" in line]
    assert all(word in line for word in words)


def test_training_and_predict_refuse_in_one_line(tiny):
    missing = with_compiler("/no/such/g++")
    assert_one_line(cli(*tiny, *QUICK, "compile=true", "run_dir=run", **missing), "/no/such/g++", "compile=false")
    inputs = save(picture(), Path("photo.png")), save(box_mask(), Path("mask.png"))
    assert_one_line(cli("predict", STORED, *inputs, "--compile", "-o", "out", **missing), "/no/such/g++", "--compile")


@pytest.mark.slow
def test_a_cache_that_another_node_filled_hides_no_missing_header():
    """Inductor's keys hold the compiler's name, so both nodes have theirs at one path."""
    script = compiler_without_headers()
    broken, environment = script.read_text(), os.environ | with_compiler(script)["env"]
    probe = "import torch, inpaintlab.layers.compiling as c; print(c.compiler_failure(torch.device('cpu')))"
    for text, expected in (('#!/bin/sh\nexec g++ "$@"\n', "None"), (broken, "(Python.h: No such file or directory)")):
        script.write_text(text)
        answer = subprocess.check_output([sys.executable, "-c", probe], env=environment, text=True, timeout=600)
        assert expected in answer and len(answer.splitlines()) == 1, answer


def as_on_a_gpu():
    """`auto` chooses as for a GPU, and the compiler that is tried is the CPU's. The last rank's is missing."""
    decide = Acceleration.of

    def failure(device):
        if torch.distributed.is_initialized() and torch.distributed.get_rank() == 0:
            return None
        use_compiler()
        return compiling.compiler_failure(torch.device("cpu"))

    acceleration.compiler_failure = failure
    Acceleration.of = lambda settings, *_: decide(settings, torch.device("cuda"), 10_000)


@pytest.mark.parametrize("devices", [1, 2])
def test_auto_goes_on_uncompiled_on_all_ranks_with_one_warning(tiny, devices):
    options = "compile=auto", "precision=fp32", "cuda_graphs=false", f"devices={devices}", "run_dir=run"
    outcome = cli(*tiny, *QUICK, *options, **with_compiler("/no/such/g++") | {"setup": as_on_a_gpu}).succeeded()
    warning, *others = [line for line in outcome.output.splitlines() if "torch.compile" in line]
    assert not others, outcome.output
    assert "/no/such/g++" in warning and "uncompiled" in warning and ("rank 1" in warning) == (devices == 2)


def test_tritons_failing_compiler_is_named_without_its_arguments(monkeypatch):
    build = pytest.importorskip("triton.runtime.build")
    monkeypatch.setenv("CC", "false")
    monkeypatch.setenv("TRITON_CACHE_DIR", "cache")
    monkeypatch.setattr(torch, "compile", lambda *_, **__: build.compile_module_from_src("", "launcher"))
    assert "(false exited with 1)" in compiling.compiler_failure.__wrapped__(torch.device("cuda"))
