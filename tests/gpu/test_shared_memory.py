"""Loader workers with a small /dev/shm, in a mount namespace of the test's own."""

import ctypes
import os
import subprocess
from functools import partial
from pathlib import Path

import pytest
import torch
from support import QUICK, Command, assert_same_run, cli

from inpaintlab.contracts import Batch
from inpaintlab.data.loading import load

CLONE_NEWNS = 0x20000


def may_mount():
    command = "unshare -m mount -t tmpfs tmpfs /dev/shm"
    return not subprocess.run(command, shell=True, capture_output=True, timeout=60).returncode


needs_to_mount = pytest.mark.skipif(not may_mount(), reason="needs the right to make a mount namespace")


def shrink_shared_memory(is_full=False):
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True, timeout=60)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", "/dev/shm"], check=True, timeout=60)
    if is_full:
        Path("/dev/shm/filler").write_bytes(bytes(256 * 1024))


@needs_to_mount
def test_batches_larger_than_all_shared_memory_arrive_unchanged(tiny):
    command = *tiny, *QUICK, "image_size=128", "batch_size=8"  # 512 kB a batch
    Command(*command, "workers=2", "run_dir=small", setup=shrink_shared_memory).finish(120).succeeded()
    cli(*command, "workers=0", "run_dir=plain").succeeded()
    assert_same_run("small", "plain")


@needs_to_mount
def test_no_room_even_for_the_workers_locks_names_the_remedy(tiny):
    running = Command(*tiny, *QUICK, "workers=2", "run_dir=run", setup=partial(shrink_shared_memory, is_full=True))
    running.finish(120).refused("/dev/shm", "--shm-size", "workers=0")


def refuse(name):
    raise PermissionError


@pytest.mark.parametrize("has_memory_files", [True, False])
def test_a_batch_keeps_its_layout_and_leaves_no_file_open(has_memory_files, monkeypatch):
    if not has_memory_files:
        monkeypatch.setattr(os, "memfd_create", refuse, raising=False)
    image = torch.randint(256, (2, 8, 8, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    batch, open_files = Batch(image, image[:, :1] > 99, torch.arange(2)), []
    for found in load([batch], [0] * 20, workers=1):
        torch.testing.assert_close(found, batch, check_stride=True)
        assert isinstance(found, Batch) and not found.image.is_shared()
        open_files.append(len(list(Path("/proc/self/fd").iterdir())))
    assert open_files[-1] < open_files[0] + 10
