"""Which edits to a plug-in's source make it other code."""

import importlib
from pathlib import Path

import pytest

from inpaintlab import components
from inpaintlab.runs.code import CodeReader

FILES = {
    "mine/__init__.py": "from mine.nets import Net\n",
    "mine/nets.py": '''
"""My networks."""
import torch
from torch import nn

from inpaintlab.generators.ndmal import NDMAL
from mine import registry
from . import layers
from .sizes import *

MILESTONE, UNUSED = 1000, 5
SPARE = 7
torch.set_flush_denormal(False)


def rate_limits():
    return {"head": 0.001}


def unrelated():
    return 1


class Base(nn.Module):
    size_multiple = 4


class Net(Base):
    def __init__(self, depth=2):
        self.blocks = layers.Block(WIDTH), registry.KINDS["a"], NDMAL

    def rate_limits(self):
        return rate_limits()

    def forward(self, masked, mask):
        from mine.late import gain
        return masked * gain * (self.step < MILESTONE)


class Other(nn.Module):
    depth = 3


if __name__ == "__main__":
    print(Net())
''',
    "mine/layers.py": "from torch import relu as act\n\ndef Block(width): return act(width)\n\ndef Spare(): return 2\n",
    "mine/sizes.py": "WIDTH = 8\nHEIGHT = 9\n",
    "mine/late.py": "gain = 1.0\n",
    "mine/registry.py": "KINDS = {}\ndef register(kind): KINDS['a'] = kind\n@register\ndef first(): return 11\n",
    "mine/never_imported.py": "value = 12\n",
}


@pytest.fixture(autouse=True)
def package(monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(Path.cwd())
    importlib.invalidate_caches()


def is_noticed(old, new, target="mine.nets.Net"):
    before = CodeReader().fingerprint([target])
    (name,) = (name for name, text in FILES.items() if old in text)
    Path(name).write_text(FILES[name].replace(old, new), newline="")
    return CodeReader().fingerprint([target]) != before


@pytest.mark.parametrize("target", ["mine.nets.Net", "mine.Net"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("masked * gain", "masked / gain"),
        ("depth=2", "depth=3"),
        ("0.001", "0.002"),
        ("1000, 5", "2000, 5"),
        ("size_multiple = 4", "size_multiple = 8"),
        ("relu as", "tanh as"),
        ("act(width)", "-act(width)"),
        ("WIDTH = 8", "WIDTH = 16"),
        ("gain = 1.0", "gain = 2.0"),
        ("return 11", "return 13"),
        ("denormal(False)", "denormal(True)"),
        ("SPARE = 7", "Net.forward = unrelated"),
        ("generators.ndmal import NDMAL", "generators.mswtn import MSWTN as NDMAL"),
    ],
)
def test_an_edit_that_could_matter_is_noticed(old, new, target):
    assert is_noticed(old, new, target)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("class Net(Base):", 'class Net(Base):  # Mine\n    """Small."""'),
        ("My networks.", "Networks."),
        ('{"head": 0.001}', "{\n        'head': 1e-3,\n    }"),
        ("def unrelated():\n    return 1", "def unrelated(x):\n    return x\n\ndef another(): pass"),
        ("SPARE = 7", "SPARE = 8\nimport json"),
        ("depth = 3", "depth = 4"),
        ("print(Net())", "print(Other())"),
        ("Spare(): return 2", "Spare(): return 3"),
        ("HEIGHT = 9", "HEIGHT = 10"),
        ("value = 12", "value = 13"),
        ("WIDTH = 8\n", "\ufeffWIDTH = 8\r\n"),
    ],
)
def test_any_other_edit_is_not(old, new):
    assert not is_noticed(old, new)


@pytest.mark.parametrize("target", ["mine.Net", "inpaintlab.generators.ndmal.NDMAL"])
def test_a_new_version_of_one_of_our_components_is_other_code_wherever_it_is_used(monkeypatch, target):
    before = CodeReader().fingerprint([target])
    monkeypatch.setitem(components.BUILT_IN, "inpaintlab.generators.ndmal.NDMAL", components.BuiltIn(version=99))
    assert CodeReader().fingerprint([target]) != before


def test_the_copy_holds_all_that_an_import_would_run_and_no_library():
    expected = {"mine", *(f"mine.{name}" for name in ("nets", "layers", "sizes", "late", "registry"))}
    assert set(CodeReader().sources(["mine.nets.Net", "torch.optim.Adam", "numpy.zeros"])) == expected
