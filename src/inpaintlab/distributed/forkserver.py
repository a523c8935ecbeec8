"""The fork server, from which every rank is forked. It has imported torch and Lightning, so a rank starts at once.

It never runs a user's code or touches a GPU, so forking from it is as safe as spawning.
"""

import multiprocessing
import os
import sys
from contextlib import ExitStack

CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()


def start_server(trains: bool) -> None:
    """Start the fork server unless it runs. A command calls this first, so that it plans while the server imports."""
    from multiprocessing import forkserver

    work = "inpaintlab.training.run" if trains else "inpaintlab.evaluation.run"
    forkserver.set_forkserver_preload(["inpaintlab.distributed.server_setup", "inpaintlab.distributed.worker", work])
    # The server gets our import path, and no library's import may start CUDA to ask whether there is a GPU.
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    with ExitStack() as stack:
        for name in variables:
            before = os.environ.get(name)
            stack.callback(*((os.environ.pop, name) if before is None else (os.environ.__setitem__, name, before)))
        os.environ.update(variables)
        forkserver.ensure_running()


def share_server() -> None:
    """In a forked supervisor: use the parent's fork server. multiprocessing would wait for it as its own child."""
    from multiprocessing import forkserver

    forkserver.ensure_running = forkserver._forkserver.ensure_running = lambda: None  # type: ignore[attr-defined,method-assign]
