"""`cluster=gpus`: running a sweep's cells side by side on this machine's GPUs or, without any, on its cores.

A cell holds a lock on its share of each device that it takes. All sweeps on the machine use the same lock files, and
a lock ends with its process, so no device is overbooked and a killed cell frees its own.
"""

import fcntl
import multiprocessing
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext

from inpaintlab.config.schema import Train
from inpaintlab.distributed import forkserver, worker
from inpaintlab.distributed.process import usable_cpus
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted
from inpaintlab.launch.hydra_job import cause_of, run_cell, run_task
from inpaintlab.spec import JobSpec

LOCKS = Path("/tmp/inpaintlab-devices")  # Not TMPDIR, which two users' shells need not share.
WHOLE = 2**30  # The bytes of a lock file that stand for a whole device.
POLL_SECONDS = 0.05


class Device(NamedTuple):
    """A GPU or a core.

    Attributes:
        lock: The name of its lock file, which is the same however a sweep has named the device.
        visible_as: A GPU's entry in CUDA_VISIBLE_DEVICES.
        cpus: Its share of the machine's CPUs.
    """

    lock: str
    visible_as: str | None
    cpus: list[int]


def find_devices(uses_gpus: bool) -> list[Device]:
    """The GPUs within CUDA_VISIBLE_DEVICES or, if there are none, the cores on which this process may run."""
    cpus, uuids = sorted(usable_cpus()), _gpu_uuids() if uses_gpus else {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(uuids)) if uses_gpus else ""
    names = [name for name in dict.fromkeys(map(str.strip, visible.split(","))) if name and name != "-1"]
    if not (names := [name for name in names if name in uuids or not (uuids and name.isdecimal())]):
        return [Device(f"core-{cpu}", None, [cpu]) for cpu in cpus]
    locks = [
        uuids.get(name) or next((uuid for uuid in uuids.values() if uuid.startswith(name)), name) for name in names
    ]
    shares = (_share(cpus, index, len(names)) for index in range(len(names)))
    return [Device(f"gpu-{lock.replace('/', '-')}", name, share) for lock, name, share in zip(locks, names, shares)]


def _gpu_uuids() -> dict[str, str]:
    """Each GPU's UUID by its index. Asking torch would take seconds to import it."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
        lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()
        return {index.strip(): uuid.strip() for index, _, uuid in (line.partition(",") for line in lines if line)}
    return {}


def _share(cpus: list[int], index: int, count: int) -> list[int]:
    """One of `count` even parts. If there are too few CPUs, neighbours share one."""
    start = index * len(cpus) // count
    return cpus[start : max(start + 1, (index + 1) * len(cpus) // count)]


def take(devices: Sequence[Device], count: int, cells_per_device: int) -> list[Device]:
    """Wait until `count` devices have room, and hold a slot on each until this process ends.

    Returns those devices, each with the CPUs of its slot. Every device gets a cell before any gets a second.
    """
    files, turn, size = [_open_lock(device.lock) for device in devices], _open_lock("turn"), WHOLE // cells_per_device
    while True:
        fcntl.lockf(turn, fcntl.LOCK_EX)  # Two cells must not each hold a part of what the other needs.
        taken: dict[int, Device] = {}
        for slot in range(cells_per_device):
            for file, device in zip(files, devices):
                if file not in taken and len(taken) < count:
                    with suppress(BlockingIOError, PermissionError):
                        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, size, slot * size)
                        taken[file] = device._replace(cpus=_share(device.cpus, slot, cells_per_device))
        for file in taken if len(taken) < count else ():
            fcntl.lockf(file, fcntl.LOCK_UN)
        fcntl.lockf(turn, fcntl.LOCK_UN)
        if len(taken) == count:
            return list(taken.values())
        time.sleep(POLL_SECONDS)


def _open_lock(name: str) -> int:
    """Open a lock file that every user of the machine may lock."""
    with suppress(FileExistsError):
        LOCKS.mkdir()
        LOCKS.chmod(0o1777)
    try:
        descriptor = os.open(LOCKS / name, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(LOCKS / name, os.O_RDWR | os.O_NOFOLLOW)
    os.fchmod(descriptor, 0o666)
    return descriptor


def launch(context: HydraContext, specs: Sequence[JobSpec], overrides: Sequence[list[str]]) -> list[JobReturn]:
    """Run each cell under a supervisor of its own, as many at once as this machine has slots."""
    options = specs[0].launcher.options
    devices, per_device = find_devices(options["uses_gpus"]), options["cells_per_gpu"]
    if (most := max(spec.settings.devices for spec in specs)) > len(devices):
        kind = "GPUs" if devices[0].visible_as else "cores"
        raise InpaintlabError(f"devices={most} needs as many {kind}, and this machine shows {len(devices)}")
    forkserver.start_server(trains=isinstance(specs[0].settings, Train))
    forking, waiting = multiprocessing.get_context("fork"), list(range(len(specs)))
    running: dict[Any, tuple[int, Any]] = {}
    results = [JobReturn(status=JobStatus.FAILED) for _ in specs]
    try:
        while waiting or running:
            booked = sum(specs[number].settings.devices for number, _ in running.values())
            if waiting and booked + specs[waiting[0]].settings.devices <= len(devices) * per_device:
                number, (reader, writer) = waiting.pop(0), forking.Pipe(duplex=False)
                arguments = context, overrides[number], devices, specs[number].settings.devices, per_device, writer
                process = forking.Process(target=_supervise_cell, args=arguments)
                process.start()
                writer.close()
                running[reader] = number, process
                continue
            for ready in wait(running):
                number, process = running.pop(ready)
                results[number] = _result_of(ready, process)  # type: ignore[arg-type]
    finally:
        for _, process in running.values():  # After a signal, these still wait for a device.
            process.kill()
    return results


def _supervise_cell(
    context: HydraContext, overrides: list[str], devices: list[Device], count: int, per_device: int, results: Connection
) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    forkserver.share_server()
    worker.exit_with_parent()
    config = context.config_loader.load_sweep_config(None, overrides)  # type: ignore[arg-type]
    taken = take(devices, count, per_device)
    os.sched_setaffinity(0, {cpu for device in taken for cpu in device.cpus})
    if taken[0].visible_as:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(str(device.visible_as) for device in taken)
    try:
        result = run_task(run_cell, config, context.callbacks)
        results.send(None if result.status is JobStatus.COMPLETED else cause_of(result))
    except Interrupted as stop:
        results.send(InpaintlabError(f"It was stopped by {signal.Signals(stop.signal_number).name}"))


def _result_of(reader: Connection, process: Any) -> JobReturn:
    try:
        failure: Exception | None = reader.recv()
    except EOFError:
        failure = InpaintlabError("Its supervisor was killed")
    process.join()
    result = JobReturn(status=JobStatus.FAILED if failure else JobStatus.COMPLETED)
    result.return_value = failure
    return result
