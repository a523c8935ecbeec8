"""Where a process stands among a job's ranks, from what torchrun or srun has set."""

import os
from contextlib import suppress

import psutil

from inpaintlab.distributed import network
from inpaintlab.errors import InpaintlabError

TORCHRUNS = ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")


def rank() -> int:
    """This process's rank among all of its job's."""
    return int(os.environ.get("RANK", 0)) if "LOCAL_WORLD_SIZE" in os.environ else 0


def is_one_of_many() -> bool:
    """Whether torchrun or srun has started this command once for each rank or node."""
    return "LOCAL_WORLD_SIZE" in os.environ or _slurm_tasks() > 1


def own_ranks(devices: int, nodes: int) -> list[dict[str, str]]:
    """The environment variables of each rank that this process is to start. They are torchrun's."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        own = {name: os.environ[name] for name in TORCHRUNS}
        has_other_nodes = own["WORLD_SIZE"] != own["LOCAL_WORLD_SIZE"]
        return [own | (network.gloo_interface([os.environ.get("MASTER_ADDR", "localhost")]) if has_other_nodes else {})]
    step_nodes, tasks = _slurm_layout()
    if tasks == 1 and nodes not in (1, step_nodes):
        raise InpaintlabError(f"nodes={nodes} needs cluster=slurm, srun on as many nodes, or torchrun")
    if step_nodes * tasks > 1:
        shared = network.slurm_rendezvous(step_nodes)
    else:
        shared = network.local_rendezvous() if devices > 1 else {}
    if tasks > 1:
        own = _rank_environment(int(os.environ["SLURM_LOCALID"]), tasks, step_nodes)
        return [shared | own | {"INPAINTLAB_TASK_PER_RANK": "1"}]  # Its CPUs and GPUs may be bound to it alone.
    return [shared | _rank_environment(local_rank, devices, step_nodes) for local_rank in range(devices)]


def _rank_environment(local_rank: int, devices: int, nodes: int) -> dict[str, str]:
    node = int(os.environ["SLURM_NODEID"]) if nodes > 1 else 0
    values = {"LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": devices, "GROUP_RANK": node}
    values |= {"RANK": node * devices + local_rank, "WORLD_SIZE": nodes * devices}
    return {name: str(value) for name, value in values.items()}


def _slurm_layout() -> tuple[int, int]:
    """The nodes of this srun step, and its tasks on each."""
    if (tasks := _slurm_tasks()) == 1:
        return 1, 1
    nodes, spread = int(os.environ.get("SLURM_STEP_NUM_NODES", 1)), os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    if tasks % nodes or len({count.partition("(")[0] for count in spread.split(",")}) > 1:
        raise InpaintlabError(f"srun has spread {tasks} tasks unevenly over {nodes} nodes. Use --ntasks-per-node.")
    return nodes, tasks // nodes


def _slurm_tasks() -> int:
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_STEP_NUM_NODES", "1")
    return 1 if _is_typed_in_a_step() else int(tasks)


def _is_typed_in_a_step() -> bool:
    """In `srun -n 8 --pty bash` only the first task has a shell, so the others will never run this command."""
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID", "0") != "0":
        return False
    # An srun that is typed in that shell hands the variable on, to tasks that have no terminal.
    with suppress(KeyError, psutil.Error):
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        return task.pid != os.getpid() and task.terminal() is not None
    return True
