"""Where a process stands among a job's ranks, from what torchrun or srun has set."""

import os
import socket
import subprocess


def slurm_layout() -> tuple[int, int]:
    """The nodes of this srun step, and its tasks on each."""
    nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
    return nodes, int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) // nodes


def is_one_of_many() -> bool:
    """Did torchrun or srun start this command once for each rank or node?"""
    return "LOCAL_WORLD_SIZE" in os.environ or slurm_layout() != (1, 1)


def meeting_point(nodes: int) -> dict[str, str]:
    if slurm_layout() == (1, 1):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    hosts = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    first = subprocess.check_output(hosts, text=True).split()[0] if nodes > 1 else "127.0.0.1"
    port = str(10_000 + int(os.environ["SLURM_JOB_ID"]) % 20_000)
    return {"MASTER_ADDR": os.environ.get("MASTER_ADDR", first), "MASTER_PORT": os.environ.get("MASTER_PORT", port)}


def rank_environment(local_rank: int, devices: int, nodes: int) -> dict[str, str]:
    """torchrun's variables, which are all that a rank reads."""
    node = int(os.environ["SLURM_NODEID"]) if nodes > 1 else 0
    values = {"LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": devices, "GROUP_RANK": node}
    values |= {"RANK": node * devices + local_rank, "WORLD_SIZE": nodes * devices}
    return {name: str(value) for name, value in values.items()}
