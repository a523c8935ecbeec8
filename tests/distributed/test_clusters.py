"""SLURM as sites have it, from its variables and stand-ins for its commands. See also test_slurm_failures.py."""

import ctypes
import os
import shutil
import socket
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from support import QUICK, Command, write_photos

from inpaintlab import InpaintlabError
from inpaintlab.distributed import devices, environment, network, process
from inpaintlab.images import contents, copies, index, listing
from inpaintlab.launch import slurm
from inpaintlab.launch.plan import Planner
from inpaintlab.training.failures import explaining_failures

EIGHT_TASKS = {"SLURM_JOB_ID": "7", "SLURM_STEP_NUM_NODES": "1", "SLURM_STEP_NUM_TASKS": "8", "SLURM_LOCALID": "3"}


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())


def settings(count=1, accelerator="auto"):
    return SimpleNamespace(devices=count, accelerator=accelerator, workers=None)


def pretend_to_have_gpus(monkeypatch, count, error=None):
    def ones(*_, **__):
        if error:
            raise RuntimeError(error)
        return torch.tensor(1)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch, "ones", ones)


@pytest.mark.parametrize(("gpus", "own"), [(1, 0), (8, 3)])
def test_a_task_takes_its_own_gpu_whether_or_not_it_sees_the_others(monkeypatch, gpus, own):
    pretend_to_have_gpus(monkeypatch, gpus)
    os.environ |= EIGHT_TASKS
    os.environ |= environment.own_ranks(devices=1, nodes=1)[0]
    assert devices.own_device(settings(8)) == torch.device("cuda", own)


@pytest.mark.parametrize(
    ("affinity", "variables", "workers"),
    [
        (6, {"SLURM_CPUS_PER_TASK": "6"}, 6),
        (128, {"SLURM_CPUS_PER_TASK": "6"}, 6),
        (128, {"SLURM_CPUS_ON_NODE": "40"}, 5),
        (32, {"SLURM_STEP_NUM_TASKS": "1", "SLURM_CPUS_PER_TASK": "32"}, 4),
    ],
)
def test_loader_workers_follow_a_ranks_own_cpus(monkeypatch, affinity, variables, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity))
    os.environ |= EIGHT_TASKS | variables
    os.environ |= environment.own_ranks(devices=8, nodes=1)[0]
    assert devices.loader_workers(settings(8), torch.device("cuda")) == workers


def test_an_interactive_shell_is_one_task_and_uneven_tasks_are_refused():
    os.environ |= EIGHT_TASKS | {"SLURM_PTY_PORT": "1", "SLURM_PROCID": "0"}
    assert [rank["WORLD_SIZE"] for rank in environment.own_ranks(devices=2, nodes=1)] == ["2", "2"]
    os.environ |= {"SLURM_TASK_PID": str(os.getpid()), "SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_TASKS_PER_NODE": "7,1"}
    with pytest.raises(InpaintlabError, match="--ntasks-per-node"):
        environment.own_ranks(devices=1, nodes=1)


def test_a_job_that_was_meant_for_gpus_does_not_fall_back_to_cpus(monkeypatch):
    pretend_to_have_gpus(monkeypatch, 0)
    warnings, cpu = [], torch.device("cpu")
    monkeypatch.setattr(devices.log, "warning", warnings.append)
    monkeypatch.setattr(devices, "has_nvidia_device", lambda: False)
    assert devices.own_device(settings()) == cpu and not warnings
    os.environ["SLURM_JOB_ID"] = "7"
    assert devices.own_device(settings()) == cpu and "runs on CPUs" in warnings[0]
    os.environ["SLURM_STEP_GPUS"] = "0"
    with pytest.raises(InpaintlabError, match="accelerator=cpu"):
        devices.own_device(settings())
    assert devices.own_device(settings(accelerator="cpu")) == cpu

    del os.environ["SLURM_STEP_GPUS"], os.environ["SLURM_JOB_ID"]
    monkeypatch.setattr(devices, "has_nvidia_device", lambda: True)
    with pytest.raises(InpaintlabError, match="torch finds none"):
        devices.own_device(settings())
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert devices.own_device(settings()) == cpu


@pytest.mark.parametrize(
    "error", ["The NVIDIA driver on your system is too old", "CUDA error: no kernel image is available for execution"]
)
def test_a_gpu_that_this_torch_cannot_use_leads_to_another_build(monkeypatch, error):
    pretend_to_have_gpus(monkeypatch, 1, error)
    with pytest.raises(InpaintlabError, match=rf"{error}\n.*driver 580.*docs/install\.md"):
        devices.own_device(settings())


def test_deterministic_refuses_a_kernel_that_is_not():
    with (
        pytest.raises(InpaintlabError, match="deterministic=true is not possible: put_"),
        explaining_failures(),
        devices.fast_kernels(True),
    ):
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))


@pytest.mark.parametrize(("own", "chosen"), [("127.0.1.1", "ib0"), (None, "ib0"), ("10.0.0.2", None)])
def test_gloo_gets_the_interface_towards_the_other_node_if_the_hosts_name_is_no_use(monkeypatch, own, chosen):
    addresses = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "ib0": "10.0.0.2"}
    interfaces = {name: [SimpleNamespace(family=socket.AF_INET, address=text)] for name, text in addresses.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: dict.fromkeys(addresses, SimpleNamespace(isup=True)))
    monkeypatch.setattr(network, "_resolve", lambda _: own)
    monkeypatch.setattr(network, "_source_towards", {"this": "127.0.0.1", "other": "10.0.0.2"}.get)
    assert network.gloo_interface(["this", "other"]).get("GLOO_SOCKET_IFNAME") == chosen


def test_glibc_is_tuned_only_for_cpus_and_tritons_cache_is_the_nodes_own(monkeypatch):
    calls = []
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=lambda *given: calls.append(given)))
    monkeypatch.setattr(process, "has_nvidia_device", lambda: True)
    os.environ.pop("TRITON_CACHE_DIR", None)
    process.set_up_rank("auto", process.usable_cpus(), 1)
    assert not calls and Path(os.environ["TRITON_CACHE_DIR"]).parent == Path(tempfile.gettempdir())
    process.set_up_rank("cpu", process.usable_cpus(), 1)
    assert calls


def test_nodes_with_copies_at_one_path_keep_their_own_index_and_digests(monkeypatch):
    walks, walk = [], index._walk
    monkeypatch.setattr(index, "_walk", lambda path: walks.append(path) or walk(path))
    monkeypatch.setattr(copies, "is_local", lambda _: True)
    data, written = write_photos(Path("data"), ["a.png", "b.png"]).resolve(), []
    for node in ("first", "second"):
        os.environ["SLURMD_NODENAME"] = node
        shutil.copy(data / "a.png", data / f"{node}.png")
        contents.file_digests(listing.list_images(data))
        files = Path(os.environ["INPAINTLAB_CACHE"], "index").glob("local-*")
        written.append({(path, path.stat().st_ino) for path in files if path.suffix != ".lock"})
    assert len(walks) == 2 and written[0] < written[1] and len(written[1] - written[0]) == 2


def test_an_index_on_a_network_disk_outlives_its_file(monkeypatch):
    monkeypatch.setattr(index, "is_local", lambda _: False)
    os.environ["INPAINTLAB_CACHE"] = "cache"
    images = listing.list_images(write_photos(Path("data"), ["a.png"]))
    (path,) = Path("cache/index").glob("*.arrow")
    with path.open("rb+") as file:
        file.write(bytes(path.stat().st_size))
    assert images.names() == ["a.png"]


def test_one_gpu_for_each_task_makes_a_task_for_each_device():
    def launcher(*overrides):
        return Planner("train").one(["cluster=slurm", "devices=4", *overrides]).launcher.options

    asked = launcher("hydra.launcher.gpus_per_task=1")
    assert (asked["tasks_per_node"], asked["cpus_per_task"], asked["gpus_per_node"]) == (4, 8, None)
    with pytest.raises(InpaintlabError, match="tasks_per_node=2 does not fit devices=4"):
        launcher("hydra.launcher.tasks_per_node=2")


STAND_INS = {
    "sbatch": 'number=$(ls job-* 2>/dev/null | wc -l); cp "$1" job-$number; echo Submitted batch job 1$number',
    "scontrol": "echo 'MaxArraySize            = 2'",
    "sinfo": "echo 64000",
    "squeue": "cat queue; echo >> questions",
    "sacct": "exit 1",
    "srun": "exit 1",
}


def ask_often():
    slurm.QUEUE_SECONDS = 0


def test_a_sweep_goes_out_in_arrays_that_fit_and_outwaits_a_cancelled_job(tiny):
    for name, script in STAND_INS.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    options = "-m", "seed=0,1,2,3", "devices=2", "cluster=slurm", "hydra.launcher.array_parallelism=2"
    Path("queue").write_text("10_0 10_1 11_0 11_1")
    Path("questions").touch()
    sweep = Command(*tiny, *QUICK, *options, env={"PATH": f"{Path.cwd()}:{os.environ['PATH']}"}, setup=ask_often)
    sweep.wait_until(lambda: Path("questions").read_text())
    Path("shorter").write_text("11_1")
    Path("shorter").replace("queue")
    asked = len(Path("questions").read_text())
    sweep.wait_until(lambda: len(Path("questions").read_text()) > asked + 3)
    Path("queue").write_text("")
    sweep.finish().refused("SLURM job 10_0 was cancelled", "SLURM job 11_1 was cancelled")
    for script in (Path(f"job-{number}").read_text() for number in (0, 1)):
        assert all(word in script for word in ("--array=0-1%1", "--mem=32GB", "--kill-on-bad-exit --cpus-per-task=16"))
