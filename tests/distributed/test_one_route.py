"""Every launcher starts its ranks in the same way, beside a GPU or not. These commands run as a user's do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import QUICK, assert_same_run, cli, read_json, slow

WATCHER = "+callbacks.w={_target_:observers.Surroundings,path:'${hydra:runtime.output_dir}/seen.json'}"
# torch counts a GPU, and any use of it is an error.
BESIDE_A_GPU = """
import sys


class Pretend:
    def find_spec(self, name, *_):
        if name == "torch.testing":  # Imported at the end of torch's own import.
            sys.modules["torch"].cuda.device_count = lambda: 1
            sys.modules["torch"].cuda.is_available = lambda: False  # Or Adam would ask for the GPU's stream.
            sys.modules["torch"].cuda._lazy_init = lambda: sys.exit("CUDA was started")


sys.meta_path.insert(0, Pretend())
"""


@pytest.mark.parametrize(
    "launcher",
    [
        "hydra/launcher=joblib",
        slow("hydra/launcher=basic"),
        slow("hydra/launcher=submitit_local"),
        slow("cluster=gpus"),
    ],
)
def test_a_sweep_beside_a_gpu_gives_what_a_single_run_gives(tiny, launcher):
    Path("sitecustomize.py").write_text(BESIDE_A_GPU)
    environment = os.environ | {"PYTHONPATH": f"{Path.cwd()}:{os.environ['PYTHONPATH']}"}
    count = [sys.executable, "-c", "import torch; assert torch.cuda.device_count() == 1"]
    subprocess.run(count, env=environment, check=True, timeout=120)
    words = [*map(str, [*tiny, *QUICK]), WATCHER, "devices=2", "workers=1"]
    sweep = [sys.executable, "-m", "inpaintlab", *words, "-m", launcher]
    jobs = ["hydra.launcher.n_jobs=2"] if "joblib" in launcher else []
    done = subprocess.run([*sweep, *jobs], env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stdout + done.stderr
    (run,) = Path("runs").glob("*seed0*")
    assert read_json(run / "seen.json")["output_dir"] == str(run.resolve())
    cli(*words, "run_dir=single").succeeded()
    assert_same_run(run, "single")
