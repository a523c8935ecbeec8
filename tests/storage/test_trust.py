"""No stored file chooses what code runs."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import onnx
import pytest
import safetensors.torch
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from support import TINY, box_mask, cli, picture, save

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.builders import build, build_dataset, mask_sampler
from inpaintlab.components import TORCH_DATASETS
from inpaintlab.reporting.report import write_report
from inpaintlab.reporting.status import read_cells, status_text
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.record import Run
from inpaintlab.storage.trust import quarantine


def calls(marker):
    """The ways to write a call that makes the folder `marker`."""
    call = {"_target_": "os.mkdir", "_args_": [str(marker)]}
    by_name = {"_target_": "os.makedirs", "name": str(marker)}
    wrapped = {"_target_": "torch.nn.Sequential", "_args_": [call]}
    return [call, [call], by_name, {"inner": [[by_name]]}, wrapped, call | {"_partial_": False, "_recursive_": False}]


def places_in(node, path=()):
    """The path of each value in some settings, and of a new key in each of their dicts."""
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    extra = [(*path, "_args_"), (*path, "extra")] if isinstance(node, dict) else []
    return [*extra, *(place for key, child in children for place in [(*path, key), *places_in(child, (*path, key))])]


def planted(stored, data, marker):
    """Put a call somewhere into `stored`: half of the time inside a component, where it would be built."""
    places = places_in(stored)
    built = ("dataset", "model", "mask", "masks", "losses", "optimizer", "arguments")
    likely = [place for place in places if set(place[:-1]) & set(built)]
    *parents, last = data.draw(st.sampled_from(likely or places) | st.sampled_from(places))
    node = stored
    for key in parents:
        node = node[key]
    node[last] = data.draw(st.sampled_from(calls(marker)))
    return stored


def plant_in_yaml(path, plant):
    path.write_text(yaml.safe_dump(plant(yaml.safe_load(path.read_text())), sort_keys=False))


def plant_in_json(path, plant):
    path.write_text(json.dumps(plant(json.loads(path.read_text()))))


def plant_in_weights(path, plant):
    with safe_open(path, "pt") as file:
        described = json.loads(file.metadata()["inpaintlab"])
    described["architecture"] = plant(described["architecture"])
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(tensors, path, {"inpaintlab": json.dumps(described)})


def plant_in_checkpoint(path, plant):
    checkpoint = torch.load(path, weights_only=True)
    torch.save(checkpoint | plant({key: checkpoint[key] for key in ("architecture", "hyper_parameters")}), path)


def plant_in_graph(path, plant):
    graph = onnx.load(path)
    described = plant({entry.key: entry.value for entry in graph.metadata_props})
    onnx.helper.set_model_props(
        graph, {key: x if isinstance(x, str) else json.dumps(x) for key, x in described.items()}
    )
    onnx.save(graph, path)


@pytest.fixture(scope="module")
def stored(tiny, tmp_path_factory):
    """A run that started from another, with its graph."""
    root = tmp_path_factory.mktemp("stored")
    save(box_mask(), root / "masks/a.png")
    words = [*tiny, "model=ndmal", "recipe=reconstruction", "steps=1", "mask=folder", f"mask.root={root}/masks"]
    cli(*words, f"run_dir={root}/first").succeeded()
    cli(*words, f"run_dir={root}/run", f"init_from={root}/first").succeeded()
    cli("export", root / "run", "-o", root / "run/model.onnx").succeeded()
    (root / "run/image_digests.npz").unlink()  # So that its stored dataset is opened, as for the oldest runs.
    return root / "run", [word for word in words[1:] if not word.startswith("steps")]


def read_as_a_run(run, words):
    yield lambda: inpaintlab.evaluate(f"checkpoint={run}", f"output={run}-scores", "max_images=1")
    yield lambda: inpaintlab.train(*words, "steps=1", f"init_from={run}", f"run_dir={run}-tuned")
    yield lambda: status_text(read_cells([run]))
    yield lambda: Run.read(RunFolder(run))


def read_as_results(run, _):
    yield lambda: write_report([run], run / "report", None, [])
    yield lambda: status_text(read_cells([run]))


def read_as_weights(run, words):
    yield lambda: inpaintlab.load(run)
    yield lambda: inpaintlab.build_module(*words, f"init_from={run}")


def read_as_a_checkpoint(run, words):
    path = run / "checkpoints/last.ckpt"
    yield lambda: inpaintlab.load(path)
    yield lambda: inpaintlab.InpaintingGAN.load_from_checkpoint(path)
    yield lambda: inpaintlab.build_module(*words, f"init_from={path}", "init_keep=optimizers")


def read_as_a_graph(run, _):
    yield lambda: inpaintlab.load(run / "model.onnx")(picture(), box_mask())


@pytest.mark.parametrize(
    ("name", "plant_in", "readers"),
    [
        ("config.yaml", plant_in_yaml, read_as_a_run),
        ("identity.json", plant_in_json, read_as_a_run),
        ("results.json", plant_in_json, read_as_results),
        ("weights.safetensors", plant_in_weights, read_as_weights),
        ("checkpoints/last.ckpt", plant_in_checkpoint, read_as_a_checkpoint),
        ("model.onnx", plant_in_graph, read_as_a_graph),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@settings(max_examples=10)
@given(data=st.data())
def test_a_call_planted_anywhere_in_a_stored_file_is_never_made(
    stored, tmp_path_factory, name, plant_in, readers, data
):
    folder = tmp_path_factory.mktemp("planted")
    run, marker = Path(shutil.copytree(stored[0], folder / "run")), folder / "called"
    plant_in(run / name, lambda settings: planted(settings, data, marker))
    for read in readers(run, stored[1]):
        # A report trusts the types of a result's numbers.
        with suppress(InpaintlabError, *([TypeError, AttributeError, LookupError] if name == "results.json" else [])):
            read()
        assert not marker.exists()


@pytest.mark.parametrize("call", range(3))
def test_the_planted_calls_would_be_made_if_the_user_had_written_them(tmp_path, call):
    build({"_target_": "builtins.dict", "value": calls(tmp_path / "called")[call]}, "model")
    assert (tmp_path / "called").exists()


@pytest.mark.parametrize(
    "command", ["evaluate checkpoint=run output=out", f"train {' '.join(TINY)} model=ndmal init_from=run"]
)
@pytest.mark.parametrize("key", ["val_list", "_args_"])
def test_a_call_in_a_runs_dataset_is_refused(stored, command, key):
    shutil.copytree(stored[0], "run")
    call = calls(Path("called").resolve())[1]
    plant_in_yaml(Path("run/config.yaml"), lambda settings: settings | {"dataset": settings["dataset"] | {key: call}})
    cli(*command.split()).refused("config.yaml is refused", "dataset")
    assert not Path("called").exists()


def test_the_marks_survive_typing_and_no_builder_takes_them(stored):
    run = Run.read(RunFolder(stored[0]))
    for typed in (run.settings, run.start.run.settings, type(run.settings)(**run.settings.model_dump())):
        losses = (term.component for term in typed.losses.values())
        for component in (typed.model, typed.optimizer, *losses, *typed.protocol.masks.values()):
            with pytest.raises(InpaintlabError, match="stored file"):
                build(component, "component")
    foreign = {"_target_": TORCH_DATASETS, "train": {"_target_": "os.getcwd"}}
    for builder, component in ((build_dataset, foreign), (mask_sampler, {"_target_": "os.getcwd"})):
        with pytest.raises(InpaintlabError, match="stored file"):
            builder(quarantine(component, "a file"))


def test_an_interpolation_in_a_stored_file_stays_text(stored, photos, monkeypatch):
    monkeypatch.setenv("SECRET", str(photos))
    shutil.copytree(stored[0], "run")
    Path("run/config.yaml").write_text(Path("run/config.yaml").read_text().replace(str(photos), "${oc.env:SECRET}"))
    cli("evaluate", "checkpoint=run", "output=out").refused("${oc.env:SECRET}")
