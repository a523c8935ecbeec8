"""A user of the stand-in server, whose client can reach no other."""

import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from support import read_csv, read_json
from wandb_server import KEY, WandbServer


@contextmanager
def wandb_account():
    """Logged in as `wandb login` leaves it: through a netrc file, and with no key in the environment."""
    server, netrc = WandbServer(), Path("netrc").resolve()
    netrc.write_text(f"machine 127.0.0.1:{server.port}\n  login user\n  password {KEY}\n")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    environment |= {f"WANDB_{kind}_DIR": str(Path("client", kind).resolve()) for kind in ("CONFIG", "CACHE", "DATA")}
    environment |= {"NETRC": str(netrc), "WANDB_BASE_URL": server.url, "WANDB_ERROR_REPORTING": "false"}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    try:
        with mock.patch.dict(os.environ, environment, clear=True):
            yield server
    finally:
        server.become("refusing")


def wandb_command(*arguments):
    done = subprocess.run([sys.executable, "-m", "wandb", *arguments], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def sync_as_told(output):
    wandb_command(*shlex.split(output.rpartition("To upload, run: wandb ")[2].splitlines()[0]))


def assert_shows(server, folder):
    """The run's W&B run has each row of metrics.csv once and in order, each validation's picture, and the test."""
    run, rows = server.runs[read_json(Path(folder, "status.json"))["wandb_id"]], read_csv(Path(folder, "metrics.csv"))
    for name in ("loss/l1", "val/psnr"):
        assert run.column(name) == [(int(row["step"]), float(row[name])) for row in rows if row[name]]
    assert [step for step, _ in run.column("samples")] == [step for step, _ in run.column("val/psnr")]
    assert run.summary["test/psnr"] == read_json(Path(folder, "results.json"))["metrics"]["psnr"]
    assert run.summary["best/psnr"] == max(score for _, score in run.column("val/psnr"))
    assert run.ends[-1] == 0
    return run
