import os
from pathlib import Path

# One thread each for parallel test processes; set before torch is imported.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import it themselves.
if "HF_HUB_ETAG_TIMEOUT" in os.environ:  # The Hub's HTTP client overflows on a timeout of more than 24 days.
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ["HF_HUB_ETAG_TIMEOUT"]), 86_400))
os.environ["PYTHONPATH"] = str(Path(__file__).parent / "plugins")  # The fork server does not get `sys.path`.

import pytest
from hypothesis import HealthCheck, Phase, settings
from stand_in_hub import serving_hub
from support import TINY, Command, cli, write_photos
from wandb_account import wandb_account

settings.register_profile(
    "quick",
    max_examples=30,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],  # Shrinking a case that runs commands would take many minutes.
    report_multiple_bugs=False,
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow") or item.get_closest_marker("cuda"):
            item.add_marker(pytest.mark.timeout(1800))


@pytest.fixture(autouse=True)
def time_to_compile(request, monkeypatch):
    if request.node.get_closest_marker("slow") or request.node.get_closest_marker("cuda"):
        monkeypatch.setattr(Command, "patience", 1200)


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    os.environ["INPAINTLAB_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp("wandb"))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for command in list(Command.unfinished):  # A test that has failed half-way must leave nothing running.
        command.finish(0)


@pytest.fixture
def server():
    """A stand-in for W&B's, with the user logged in to it."""
    with wandb_account() as server:
        yield server


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_photos(root / "train", [f"t{index}.png" for index in range(11)], size=(48, 40))
    write_photos(root / "val", [f"v{index}.png" for index in range(7)], size=(48, 40), seed=1)
    return root


@pytest.fixture(scope="session")
def tiny(photos):
    """The start of a quick training command."""
    return ["train", *TINY, "dataset=folder", f"dataset.root={photos}"]


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    """A finished run of each model. Tests must not change them."""
    runs = {model: tmp_path_factory.mktemp(model) / "run" for model in ("mswtn", "ndmal")}
    for model, folder in runs.items():
        cli(*tiny, f"model={model}", "steps=6", f"run_dir={folder}").succeeded()
    return runs


@pytest.fixture(scope="session")
def tiny_mae(tmp_path_factory):
    """The folder of a masked autoencoder with random weights, as transformers saves it."""
    import torch
    from transformers import ViTMAEConfig, ViTMAEForPreTraining

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {f"decoder_{key}": value for key, value in sizes.items()}
    torch.manual_seed(0)
    network = ViTMAEForPreTraining(ViTMAEConfig(image_size=32, patch_size=8, initializer_range=0.3, **sizes))
    network.save_pretrained(folder := tmp_path_factory.mktemp("mae"))
    return folder


@pytest.fixture
def hub(tmp_path):
    with serving_hub(tmp_path) as server:
        yield server
