"""The addresses at which a job's ranks find each other."""

import os
import re
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress

import psutil

LOOPBACK = "127."


def local_rendezvous() -> dict[str, str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}


def slurm_rendezvous(nodes: int) -> dict[str, str]:
    """The address at which the ranks of this srun step meet. Steps may run side by side, so each has its own port."""
    port = 10_000 + (int(os.environ["SLURM_JOB_ID"]) + 1009 * int(os.environ.get("SLURM_STEP_ID", 0))) % 20_000
    names = _scontrol("hostnames", os.environ["SLURM_STEP_NODELIST"]).split()[:2] if nodes > 1 else []
    hosts = [_address_of_node(name) for name in names]
    first = os.environ.get("MASTER_ADDR", hosts[0] if hosts else "127.0.0.1")
    point = {"MASTER_ADDR": first, "MASTER_PORT": os.environ.get("MASTER_PORT", str(port))}
    return point | (gloo_interface([first, *hosts]) if hosts else {})


def gloo_interface(hosts: Sequence[str]) -> dict[str, str]:
    """Choose gloo's interface if the host's name resolves to loopback, as Debian and Ubuntu make it do.

    gloo would tell the other nodes that address. It gets the interface that leads to one of `hosts` instead.
    """
    if "GLOO_SOCKET_IFNAME" in os.environ or not (_resolve(socket.gethostname()) or LOOPBACK).startswith(LOOPBACK):
        return {}
    if all(host == "localhost" or host.startswith(LOOPBACK) for host in hosts):
        return {}
    is_up = {name: status.isup for name, status in psutil.net_if_stats().items()}
    interfaces = {
        address.address: name
        for name, addresses in psutil.net_if_addrs().items()
        for address in addresses
        if is_up.get(name) and address.family == socket.AF_INET and not address.address.startswith(LOOPBACK)
    }
    for source in (*map(_source_towards, hosts), *interfaces):
        if source in interfaces:
            return {"GLOO_SOCKET_IFNAME": interfaces[source]}
    return {}


def _source_towards(host: str) -> str:
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))  # This only looks up the route. Nothing is sent.
        return probe.getsockname()[0]
    return ""


def _resolve(host: str) -> str | None:
    with suppress(OSError):
        return socket.gethostbyname(host)
    return None


def _address_of_node(name: str) -> str:
    """A node's name in SLURM need not be a host name."""
    found = None if _resolve(name) else re.search(r"NodeAddr=(\S+)", _scontrol("node", name))
    return found[1] if found else name


def _scontrol(*what: str) -> str:
    return subprocess.check_output(["scontrol", "show", *what], text=True)
