"""Which folder a job gets, and whether the run there is its own. The runs are only written down, never trained."""

from pathlib import Path

import pytest
from support import PLUGINS

from inpaintlab import InpaintlabError
from inpaintlab.config import schema
from inpaintlab.config.fields import Operational
from inpaintlab.launch.plan import Planner
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.identity import deciding_settings
from inpaintlab.runs.outcome import announce
from inpaintlab.runs.record import Run
from inpaintlab.runs.resume import require_same_settings

STOP = "callbacks=early_stopping"
TIME = "trainer.max_time=00:00:01:00"
ACTOR = "+callbacks.own._target_=watching.ScalesGradients +callbacks.own.factor=2"
WATCHER = "+callbacks.own._target_=watching.Counter"


def jobs(line):
    planner, words = Planner("train", PLUGINS), ["model=troublesome", "steps=10", *line.split()]
    plan = planner.plan(planner.read(words, multirun=True) if "," in line else planner.read(words, multirun=False))
    assert not plan.problems
    return plan.jobs


def left(line, state):
    """The folders of a command whose runs are `finished`, `halfway`, or `limited`: ended early by a limit."""
    statuses = {
        "finished": lambda steps: {"state": "finished", "step": steps},
        "halfway": lambda steps: {"state": "interrupted", "step": steps // 2},
        "limited": lambda steps: {"state": "finished", "step": steps // 2, "stopped_short_of": steps},
    }
    for spec in (specs := jobs(line)):
        announce(spec.identity)
        folder = RunFolder(spec.folder)
        folder.update_status(**statuses[state](spec.training.steps))
        folder.checkpoints.mkdir()
        folder.last_checkpoint.touch()
    return [spec.folder for spec in specs]


def fate(spec):
    folder = RunFolder(spec.folder)
    if not folder.has_progress():
        return "new"
    try:
        run = require_same_settings(folder, spec.identity)
    except InpaintlabError:
        return "refused"
    if not run.has_trained(spec.identity, folder.status()):
        return "goes on"
    return "skipped" if run.test == spec.identity.test else "tested again"


CASES = [
    # What only says where, how fast or under what name
    ("", "finished", "workers=3 devices=2 log_every=1 logger=tensorboard", "skipped"),
    ("", "finished", "name=wider notes=second", "skipped"),
    ("", "halfway", "val_every=2 compile=false", "goes on"),
    # What decides the weights
    ("", "finished", "seed=1", "other"),
    ("", "halfway", "optimizer.lr=0.5", "other"),
    ("", "finished", "monitor=l1", "other"),
    # Length and limits
    ("", "finished", "steps=20", "goes on"),
    ("", "finished", "steps=5", "other"),
    (TIME, "limited", TIME, "skipped"),
    (TIME, "limited", "", "goes on"),
    (TIME, "limited", "trainer.max_time=00:00:09:00", "goes on"),
    (TIME, "finished", "", "skipped"),
    (STOP, "limited", STOP, "skipped"),
    (STOP, "limited", "", "goes on"),
    (STOP, "limited", f"{STOP} callbacks.early_stopping.patience=99", "goes on"),
    ("", "finished", STOP, "other"),
    # Callbacks
    ("", "finished", WATCHER, "skipped"),
    ("", "halfway", "callbacks=[lr_monitor,model_checkpoint]", "goes on"),
    (WATCHER, "halfway", "", "goes on"),
    ("", "finished", ACTOR, "other"),
    ("", "halfway", ACTOR, "other"),
    (ACTOR, "finished", ACTOR, "skipped"),
    (ACTOR, "finished", "", "other"),
    (ACTOR, "finished", f"{ACTOR} callbacks.own.factor=3", "other"),
    # The test
    ("", "finished", "test_images=3", "tested again"),
    ("", "finished", "protocol.seed=5", "tested again"),
    ("", "finished", "protocol.masks=[center]", "tested again"),
    ("", "halfway", "test_images=3 protocol.metrics=[l1]", "goes on"),
    ("", "halfway", "protocol.seed=5", "other"),  # Validation uses it, and so does the choice of best.ckpt.
]


@pytest.mark.parametrize("run_dir", ["", "run_dir=run"], ids=["found", "named"])
@pytest.mark.parametrize(("first", "state", "then", "expected"), CASES)
def test_what_becomes_of_a_run_when_the_command_changes(run_dir, first, state, then, expected):
    left(f"{run_dir} {first}", state)
    spec = Planner("train", PLUGINS).one(["model=troublesome", "steps=10", *f"{run_dir} {then}".split()])
    assert fate(spec) == {"other": "refused" if run_dir else "new"}.get(expected, expected)


@pytest.mark.parametrize(
    ("first", "then", "expected"),
    [
        ("seed=0,1", "seed=1,2", ["skipped", "new"]),
        ("steps=10", "steps=10,20", ["skipped", "new"]),
        ("steps=10,20", "steps=20", ["skipped"]),
        ("steps=10,20", "steps=20,30", ["skipped", "new"]),
        ("steps=10,20", "steps=30", ["new"]),
        ("seed=0,1", "seed=0,1 steps=20", ["goes on", "goes on"]),
        ("seed=0", "log_every=null,1", ["skipped", "new"]),
        ("seed=0", "test_images=null,3", ["skipped", "new"]),
        ("seed=0", "callbacks=none,early_stopping", ["skipped", "new"]),
        ("seed=0,1", "seed=0,1 name=wider", ["skipped", "skipped"]),
    ],
)
def test_a_sweep_keeps_its_cells_when_it_grows(first, then, expected):
    left(first, "finished")
    specs = jobs(then)
    assert list(map(fate, specs)) == expected and len({spec.folder for spec in specs}) == len(specs)


def test_a_run_keeps_its_name_until_it_is_given_another():
    left("name=wider notes=first", "halfway")
    labels = [(spec.training.name, spec.training.notes) for line in ("", "name=widest") for spec in jobs(line)]
    assert labels == [("wider", "first"), ("widest", "first")]


def test_a_new_key_with_a_default_renames_no_cell():
    class Later(schema.Train):
        sharpen: float = 0.5
        speed: Operational[bool] = False

    (spec,) = jobs("")
    later = spec.settings.model_dump() | {"speed": True, "mask": spec.training.mask | {"blur": None}}
    assert deciding_settings(Later(**later)) == deciding_settings(spec.settings)
    assert deciding_settings(Later(**later, sharpen=1.0)) == deciding_settings(spec.settings) | {"sharpen": 1.0}


@pytest.mark.parametrize("file", ["last.ckpt", "model_checkpoint/step=2.ckpt"])
def test_any_checkpoint_of_a_run_leads_to_the_run(file):
    (folder,) = left("seed=3", "finished")
    assert Run.read(RunFolder.around(Path(folder, "checkpoints", file))).settings.seed == 3
