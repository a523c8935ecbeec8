"""Tests, trains and times inpaintlab on a GPU, unattended, in numbered steps of under 10 minutes each.

    python benchmarks/gpu_session.py PHOTOS OUT [STEP...]

OUT keeps each step's log, runs and figures, and summary.json lists how each step ended. A failed step leaves the
others running. Steps 3 and 5 read the runs of steps 2 and 4.
"""

import argparse
import csv
import json
import os
import shlex
import signal
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
DEADLINE, GRACE = 560, 30  # seconds: for a step, and then for its command to save
BATCH_SIZES = {"mswtn": 16, "ndmal": 1, "lama": 30}  # Those of the papers.
TINY = ["size=tiny", "image_size=32", "batch_size=2", "accelerator=cpu"]
# A peer is timed at the first of these that it can run under.
PEER_SETTINGS = [
    ["compile=true", "cuda_graphs=true"],
    ["compile=true", "cuda_graphs=false"],
    ["compile=false", "cuda_graphs=false"],
    ["compile=false", "cuda_graphs=false", "precision=fp32"],
]

Command = list[str]  # Python's arguments.


@dataclass
class Step:
    """Its commands must all succeed or, with `first_that_works`, one of them."""

    name: str
    commands: list[Command]
    first_that_works: bool = False
    environment: dict[str, str] = field(default_factory=dict)


def inpaintlab(*words: object) -> Command:
    return ["-m", "inpaintlab", *map(str, words)]


def plan(options: argparse.Namespace) -> list[Step]:
    """The steps, in order. Their commands run in the output folder."""
    tiny = options.tiny
    device = "cpu" if tiny else "cuda"
    size = TINY if tiny else ["accelerator=cuda"]
    data = ["dataset=folder", f"dataset.root={options.photos}"]
    few = ["steps=4", "val_every=2", "val_images=2", "test_images=2"]
    eight_minutes = few if tiny else ["trainer.max_time='00:00:08:00'", "val_every=500", "test_images=256"]

    def train(name: str, *words: str) -> Command:
        return inpaintlab("train", *words, *data, *size, *eight_minutes, f"run_dir=runs/{name}")

    def benchmark(name: str, *words: object) -> Command:
        timing = "parts=[step]", "vgg=vgg16", f"repeats={1 if tiny else 5}", f"output=timings/{name}.json"
        return inpaintlab("benchmark", *words, *size, *timing)

    def cells(count: int) -> Command:
        sweep = "-m", "cluster=gpus", f"cluster.cells_per_gpu={count}", f"seed=range({count})"
        length = few if tiny else ["steps=3000", "val_images=16", "test_images=16"]
        return inpaintlab("train", *sweep, "model=ndmal", "vgg=vgg16", *data, *size, *length, f"run_dir=cells/{count}")

    def paper(model: str) -> list[str]:
        return [f"recipe={model}", f"batch_size={BATCH_SIZES[model]}"]

    tests = [["-m", "pytest", "-q", "-m", "cuda", str(ROOT / "tests"), *([] if tiny else ["-n", "8"])]]
    has_gpu = [] if tiny else [["-c", "import sys, torch; torch.cuda.is_available() or sys.exit('No GPU')"]]
    predict = "predict", "runs/fast", "photo.jpg", "mask.png", "--device", device
    most = ["max_images=2"] if tiny else []
    use = [
        inpaintlab("evaluate", "checkpoint=runs/fast", f"accelerator={device}", "output=scores", *most),
        inpaintlab(*predict, "-o", "filled"),
        *([] if tiny else [inpaintlab(*predict, "--compile", "--precision", "bf16", "-o", "filled-compiled")]),
    ]
    small = "model=mswtn", "size=small", "image_size=64", "batch_size=16"
    first_gpu = {} if tiny else {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    steps = [
        Step("tests", [*has_gpu, *tests]),
        Step("train-fast", [train("fast", "model=mswtn", "recipe=fast")]),
        Step("evaluate-and-predict", use),
        Step("train-paper", [train("paper", "model=mswtn")]),
        Step("report", [inpaintlab("report", "runs", "-o", "report")]),
        *(Step(f"time-{model}", [benchmark(model, f"model={model}", *paper(model))]) for model in BATCH_SIZES),
        Step("cells", [cells(count) for count in sorted({1, options.cells_per_gpu})], environment=first_gpu),
        Step("muon", [benchmark(f"small-{name}", *small, f"recipe={name}") for name in ("muon", "reconstruction")]),
        # Repeatable kernels make NDMAL sample by indexing, in place of `grid_sample`.
        Step("indexing", [benchmark("ndmal-indexing", "model=ndmal", *paper("ndmal"), "deterministic=true")]),
    ]
    peer_code = {"PYTHONPATH": os.pathsep.join(filter(None, [str(options.config_dir), os.environ.get("PYTHONPATH")]))}
    for model, peer in options.peer:
        words = "--config-dir", options.config_dir, f"model={peer}", *paper(model)
        attempts = PEER_SETTINGS[2:] if tiny else PEER_SETTINGS
        commands = [benchmark(f"{model}-peer-{peer}", *words, *settings) for settings in attempts]
        steps.append(Step(f"time-{peer}-as-{model}", commands, first_that_works=True, environment=peer_code))
    return steps


def run_command(command: Command, log: TextIO, deadline: float, **options: Any) -> str:
    """Returns ok, failed or timed out. At the deadline, the command and all that it started are stopped."""
    print(f"$ python {shlex.join(command)}", file=log, flush=True)
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
    process = subprocess.Popen([sys.executable, *command], start_new_session=True, **streams, **options)
    try:
        return "failed" if process.wait(deadline - time.monotonic()) else "ok"
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(GRACE)


def run_step(step: Step, folder: Path, log: TextIO, seconds: float = DEADLINE) -> str:
    deadline, outcomes = time.monotonic() + seconds, []
    for command in step.commands:
        outcomes.append(run_command(command, log, deadline, cwd=folder, env=os.environ | step.environment))
        if outcomes[-1] in ("timed out", "ok" if step.first_that_works else "failed"):
            break
    return outcomes[-1]


def figures(folder: Path) -> dict[str, Any]:
    """Each benchmark's fastest step, each model's lead over its peers, and the images a second of each run."""
    steps = {}
    for path in sorted(folder.glob("timings/*.json")):
        timings = json.loads(path.read_text())["benchmarks"][0]["parts"]["step"]
        name, best = min(timings.items(), key=lambda item: item[1]["seconds"]["median"])
        steps[path.stem] = {"settings": name, "milliseconds": 1e3 * best["seconds"]["median"]}
        steps[path.stem] |= {key: best.get(key) for key in ("peak_megabytes", "share_of_limit")}
    leads = {
        name: peer["milliseconds"] / steps[model]["milliseconds"]
        for name, peer in steps.items()
        if (model := name.partition("-peer-")[0]) != name and model in steps
    }
    rates = {}
    for path in sorted(folder.glob("**/timing.csv")):
        if rows := list(csv.DictReader(path.read_text().splitlines())):
            rate = statistics.median(float(row["images_per_second"]) for row in rows)
            rates[str(path.parent.relative_to(folder))] = rate
    return {"step": steps, "times_as_fast_as_the_peer": leads, "images_per_second": rates}


def write_inputs(photo_path: Path, folder: Path) -> None:
    """The README's photo.jpg and mask.png."""
    photo = Image.open(photo_path).convert("RGB")
    mask, (width, height) = Image.new("L", photo.size), photo.size
    mask.paste(255, (width // 3, height // 3, 2 * width // 3, 2 * height // 3))
    photo.save(folder / "photo.jpg", quality=95)
    mask.save(folder / "mask.png")


def peer_argument(text: str) -> tuple[str, str]:
    model, _, peer = text.partition("=")
    if model not in BATCH_SIZES or not peer:
        raise argparse.ArgumentTypeError(f"{text} is not MODEL=NAME, with MODEL one of {', '.join(BATCH_SIZES)}")
    return model, peer


def absolute(text: str) -> Path:
    return Path(text).resolve()


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("photos", type=absolute, metavar="PHOTOS", help="a folder of photos, as for dataset=folder")
    add("output", type=absolute, metavar="OUT")
    add("steps", type=int, nargs="*", metavar="STEP", help="the steps to run (default: all)")
    add("--list", action="store_true", help="show the steps and their commands, and run nothing")
    add("--tiny", action="store_true", help="tiny models on the CPU, to try the script")
    add("--config-dir", type=absolute, metavar="DIR", help="the folder with each peer's model/NAME.yaml and code")
    add("--peer", type=peer_argument, action="append", default=[], metavar="MODEL=NAME", help="such as mswtn=mat")
    add("--cells-per-gpu", type=int, default=4, metavar="N", help="NDMAL's cells on one GPU (default: 4)")
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_intermixed_args()
    steps, folder = dict(enumerate(plan(options), start=1)), options.output
    if options.peer and not options.config_dir:
        parser.error("--peer needs --config-dir")
    if not set(options.steps) <= set(steps):
        parser.error(f"the steps are 1 to {len(steps)}")
    chosen = {number: steps[number] for number in options.steps or steps}
    if options.list:
        for number, step in chosen.items():
            print(f"{number} {step.name}", *(f"python {shlex.join(line)}" for line in step.commands), sep="\n    ")
        return 0
    photos = (path for path in options.photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not (photo := max(photos, default=None)):  # val/ sorts after train/.
        parser.error(f"{options.photos} holds no JPEG or PNG photos")

    (folder / "logs").mkdir(parents=True, exist_ok=True)
    write_inputs(photo, folder)
    summary, outcomes = folder / "summary.json", []
    for number, step in chosen.items():
        name, start = f"{number:02}-{step.name}", time.monotonic()
        with (folder / "logs" / f"{name}.log").open("a") as log:
            outcomes.append(run_step(step, folder, log))
        seconds = round(time.monotonic() - start)
        print(f"{name}: {outcomes[-1]} after {seconds} s. See {log.name}", flush=True)
        ended = json.loads(summary.read_text())["steps"] if summary.exists() else {}
        ended[name] = {"outcome": outcomes[-1], "seconds": seconds}
        summary.write_text(json.dumps({"steps": ended} | figures(folder), indent=2, sort_keys=True) + "\n")
    return int(set(outcomes) != {"ok"})


if __name__ == "__main__":
    sys.exit(main())
