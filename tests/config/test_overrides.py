"""Settings arrive as they were typed, and overrides compose as in Hydra itself."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from support import PLUGINS, QUICK, ROOT, cli, read_json

from inpaintlab import InpaintlabError
from inpaintlab.config.composer import Composer
from inpaintlab.config.overrides import read_overrides
from inpaintlab.launch.plan import Planner

# One list of overrides in, and one config out, for each line.
STOCK_HYDRA = """
import json, sys
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

with initialize_config_dir(sys.argv[1], version_base="1.3"):
    for line in sys.stdin:
        try:
            config = OmegaConf.to_container(compose("train", json.loads(line)))
        except Exception:
            config = None
        assert not any(name.startswith("inpaintlab") for name in sys.modules)
        print(json.dumps(config), flush=True)
"""
OVERRIDES = [
    *("optimizer={lr:0.5}", "optimizer={fused:false}", "optimizer.lr=0.25", "optimizer.lr=1e-3", "++optimizer.lr=2"),
    *("~optimizer", "+optimizer={_target_:torch.optim.SGD,lr:1}", "~optimizer.fused", "+optimizer.fused=true"),
    *(
        "++optimizer={eps:1}",
        "optimizer.betas=[0,0.9]",
        "optimizer.betas.0=0.1",
        "+optimizer.eps=0.1",
        "~optimizer.eps",
    ),
    *("model=ndmal", "model=lama", "size=tiny", "recipe=basic", "recipe=fast", "mask=center", "+experiment=smoke"),
    *("+model.output=sigmoid", "++model.checkpoint=false", "++model.root=7", "+model.inner={path:a/b}", "~model.root"),
    *("seed=1", "seed=2", "~seed", "+seed=3", "++seed=${steps}", "steps=null", "flip='false'", "~steps=7", "steps=7"),
    *("logger=[csv,tensorboard]", "callbacks=early_stopping", "+trainer.max_time=00:00:01:00", "schedule=cosine"),
    *("++mask.ratio=[0,0.5]", "++mask={strokes:[1,2]}", "++losses.l1.weight=3", "~losses.l1", "hydra.job.name=x"),
]


@pytest.fixture(scope="module")
def stock_hydra():
    command = [sys.executable, "-c", STOCK_HYDRA, ROOT / "conf"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def compose(words):
            print(json.dumps(words), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield compose
        process.kill()


def composed(words):
    try:
        config = OmegaConf.to_container(Composer("train").compose(read_overrides(words, multirun=False)))
    except InpaintlabError:
        return None
    return {key: value for key, value in config.items() if key != "hydra"}


@settings(max_examples=60)
@given(st.lists(st.sampled_from(OVERRIDES[:14]) | st.sampled_from(OVERRIDES), min_size=2, max_size=5))
def test_overrides_compose_as_in_stock_hydra(stock_hydra, words):
    assert composed(words) == stock_hydra(words)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["optimizer={lr:0.5}", "optimizer={fused:false}"], {"lr": 0.5, "fused": False}),
        (["~optimizer", "+optimizer={_target_:torch.optim.SGD,lr:1}"], {"lr": 1, "betas": None}),
        (["optimizer.lr=0.1", "optimizer={lr:0.5}", "~optimizer.fused", "+optimizer.fused=true"], {"lr": 0.5}),
    ],
)
def test_several_overrides_of_one_key_all_count(stock_hydra, words, expected):
    optimizer = Planner("train").one(words).training.optimizer
    assert {key: optimizer.get(key) for key in expected} == expected
    assert composed(words) == stock_hydra(words) is not None


def test_a_plug_ins_arguments_arrive_as_typed_whatever_their_names(tiny):
    arguments = {"output": "sigmoid", "checkpoint": False, "root": 2, "masks": "soft", "inner": {"init_from": "zeros"}}
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/mine.yaml").write_text(yaml.safe_dump({"_target_": "watching.Recording", **arguments, "name": 0}))
    words = "model.checkpoint=false", "model.name=007", "+model.images=[a,b]"
    cli(*tiny, *QUICK, "-cd", "conf", "model=mine", *words, "run_dir=run").succeeded()
    assert read_json("arguments.json") == arguments | {"name": "007", "images": ["a", "b"]}


def test_our_own_paths_are_made_absolute():
    words = (
        "dataset=folder",
        "dataset.root=007",
        "mask=folder",
        "mask.root=a b",
        "pretrained.vgg16=v.pth",
        "run_dir=1e3",
    )
    settings = Planner("train", PLUGINS).one(words).training
    paths = settings.dataset["root"], settings.mask["root"], settings.pretrained["vgg16"], settings.run_dir
    assert paths == tuple(str(Path(name).resolve()) for name in ("007", "a b", "v.pth", "1e3"))
