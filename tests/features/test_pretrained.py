"""Finding pretrained weights in the Hub's cache, and reading files of each age. The Hub is a stand-in on loopback."""

import io
import os
import pickle
import struct
import tarfile
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from stand_in_hub import OTHER_COMMIT, python
from torchvision.models import resnet18

from inpaintlab.errors import InpaintlabError
from inpaintlab.features import feature_network
from inpaintlab.features.pretrained import HUB_MODELS, HUB_REVISIONS
from inpaintlab.storage.state_dicts import read_state_dict

FIND = """
import sys
from inpaintlab.errors import InpaintlabError
from inpaintlab.features.pretrained import weights_file
try:
    for name in sys.argv[1:]:
        print(weights_file(name, {}).read_text())
except InpaintlabError as error:
    print(error)
"""


def cache_main_branch(name, commit, filenames=("model.safetensors",)):
    """Fill the cache as a download without a revision does, and return the snapshot's folder."""
    repository = Path("hub", f"models--{HUB_MODELS[name].replace('/', '--')}")
    snapshot = repository / "snapshots" / commit
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    for filename in filenames:
        (snapshot / filename).write_text(commit)
    return snapshot


def test_the_pinned_revision_is_downloaded_once_and_the_hub_is_not_asked_again(hub):
    cache_main_branch("vgg16", OTHER_COMMIT)
    cache_main_branch("dinov2", HUB_REVISIONS["dinov2"])  # A download that stopped before config.json.
    expected = [HUB_REVISIONS.get(name, OTHER_COMMIT) for name in HUB_MODELS]
    assert python(hub, FIND, *HUB_MODELS).stdout.split() == expected
    assert f"/facebook/dinov2-small/resolve/{HUB_REVISIONS['dinov2']}/config.json" in hub.requests
    hub.requests.clear()
    assert python(hub, FIND, *HUB_MODELS).stdout.split() == expected
    assert not hub.requests


def test_dinov2_is_built_from_an_earlier_releases_cache_without_a_request(hub):
    from transformers import Dinov2Config, Dinov2Model

    snapshot = cache_main_branch("dinov2", HUB_REVISIONS["dinov2"], filenames=())
    Dinov2Model(Dinov2Config(hidden_size=12, num_hidden_layers=1, num_attention_heads=2)).save_pretrained(snapshot)
    script = "from inpaintlab.features.embeddings import DINOv2; print(DINOv2({}).title)"
    assert python(hub, script).stdout == "dinov2_12\n"
    assert not hub.requests


def test_offline_another_cached_revision_is_used_with_a_warning(hub):
    hub.environment["HF_HUB_OFFLINE"] = "1"
    cache_main_branch("vgg16", OTHER_COMMIT)
    done = python(hub, FIND, "vgg16", "resnet18")
    found, missing = done.stdout.splitlines()
    assert found == OTHER_COMMIT and f"the cached {OTHER_COMMIT[:8]} is used" in done.stderr
    assert "pretrained.resnet18=FILE" in missing


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def save_as_tar(path, tensor):
    """Write `{"weight": tensor}` as PyTorch did until early 2017. The tensor is a vector of floats."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return "2" if value is tensor else None

    def dump(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    state, size = io.BytesIO(), len(tensor)
    Pickler(state, 2).dump(OrderedDict(weight=tensor))
    members = {
        "pickle": state.getvalue(),
        "tensors": dump(1, (2, 1, None)) + struct.pack("<4q", 1, size, 1, 0),
        "storages": dump(1, (1, "cpu", torch.FloatStorage)) + struct.pack(f"<q{size}f", size, *tensor) + dump([]),
    }
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def test_a_tar_file_is_refused_for_its_format_and_loads_once_converted_as_told():
    save_as_tar("old.pth", torch.arange(3.0))
    with pytest.raises(InpaintlabError, match="legacy tar format") as refusal:
        feature_network("resnet18", ["layer1"], {"resnet18": "old.pth"})
    assert "damaged" not in str(refusal.value)
    exec(str(refusal.value).rpartition(": ")[2], {"torch": torch, "OLD": "old.pth", "NEW": "new.pth"})
    assert read_state_dict(Path("new.pth"))["weight"].tolist() == [0, 1, 2]


def test_a_resnet_from_before_the_zip_format_gives_the_same_features():
    state = resnet18().state_dict(keep_vars=True)  # Files of that age hold parameters, and no counts of batches.
    old = OrderedDict((key, value) for key, value in state.items() if "num_batches_tracked" not in key)
    torch.save(old, "old.pth", _use_new_zipfile_serialization=False)
    torch.save(state, "new.pth")
    image = torch.rand(1, 3, 32, 32)
    features = [feature_network("resnet18", ["layer2"], {"resnet18": path})(image) for path in ("old.pth", "new.pth")]
    torch.testing.assert_close(*features, rtol=0, atol=0)


@pytest.mark.parametrize("is_zip", [True, False])
def test_code_in_a_file_is_not_run(is_zip):
    torch.save({"conv1.weight": MakesAFolder()}, "code.pth", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(InpaintlabError, match="holds no tensors"):
        feature_network("resnet18", ["layer1"], {"resnet18": "code.pth"})
    assert not Path("ran").exists()


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_file_that_is_cut_short_is_called_damaged(is_zip):
    torch.save({"weight": torch.ones(3)}, "whole.pth", _use_new_zipfile_serialization=is_zip)
    whole = Path("whole.pth").read_bytes()
    for length in (*range(40), len(whole) - 5):
        Path("cut.pth").write_bytes(whole[:length])
        with pytest.raises(InpaintlabError, match="is damaged"):
            read_state_dict(Path("cut.pth"))


def test_a_download_that_left_only_zeros_is_called_damaged():
    Path("zeros.pth").write_bytes(bytes(20_000))  # To torch, this is an empty tar file.
    with pytest.raises(InpaintlabError, match="is damaged"):
        read_state_dict(Path("zeros.pth"))
