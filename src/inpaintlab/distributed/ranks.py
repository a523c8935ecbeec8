"""Starting a rank's process."""

import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from hydra.core.hydra_config import HydraConfig

from inpaintlab.distributed import worker
from inpaintlab.distributed.process import usable_cpus
from inpaintlab.progress import importing
from inpaintlab.runs.outcome import Outcome
from inpaintlab.spec import JobSpec


@dataclass
class Rank:
    """A rank's process, as its supervisor sees it.

    Attributes:
        reports: Brings None once the rank hears signals, and then its outcome. Each is answered.
        stacks: Brings the rank's stack if it hangs.
    """

    number: int
    process: Any
    reports: Connection
    stacks: Connection
    is_ready: bool = False
    outcome: Outcome | None = None
    stack: str = ""


def start_rank(spec: JobSpec, variables: dict[str, str], local_ranks: int, callbacks: Sequence[Any]) -> Rank:
    """`variables` are torchrun's, for this rank."""
    import cloudpickle  # It can send a class that a script or a notebook defines.

    context = multiprocessing.get_context("forkserver")
    (reports, own_reports), (stacks, own_stacks) = context.Pipe(), context.Pipe(duplex=False)
    sys.stdout.flush()
    with ExitStack() as stack:
        streams = [Connection(os.dup(descriptor)) for descriptor in range(3)]
        for end in (*streams, own_reports, own_stacks):
            stack.enter_context(closing(end))
        environment, hydra = dict(os.environ) | variables, HydraConfig.instance().cfg
        surroundings = worker.Surroundings(
            environment, streams, usable_cpus(), local_ranks, hydra, cloudpickle.dumps(callbacks)
        )
        process = context.Process(target=worker.run_process, args=(spec, surroundings, own_reports, own_stacks))
        with _as_a_plain_process(), importing():  # The start waits until the server has imported torch.
            process.start()
    return Rank(int(variables["RANK"]), process, reports, stacks)


@contextmanager
def _as_a_plain_process() -> Iterator[None]:
    """multiprocessing would run the caller's script again in the child, and hand on joblib's own start method."""
    script, method = sys.modules["__main__"], multiprocessing.get_start_method(allow_none=True)
    sys.modules["__main__"] = ModuleType("__main__")
    multiprocessing.set_start_method("fork", force=True)
    try:
        yield
    finally:
        sys.modules["__main__"] = script
        multiprocessing.set_start_method(method, force=True)
