"""Times each command on a small and a large input: python benchmarks/commands.py PHOTOS SCRATCH [WORD...]

PHOTOS has train/ and val/. With words, only the cases whose names hold one of them are run. Each runs in a terminal,
so that its longest silence shows. Cases use the results of those before them, which stay in SCRATCH.
"""

import os
import pty
import shlex
import shutil
import subprocess
import sys
import termios
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil
from PIL import Image, ImageChops

PHONE_PHOTOS, PHONE_SIZE = 8, (4000, 3000)
DATA = "dataset=folder dataset.root=photos"
PAPER = f"{DATA} recipe=reconstruction batch_size=1 val_images=1 test_images=1"
CELLS = "model=mswtn,ndmal,lama mask=small,large seed=range(50) size=tiny"
CASES = {
    "import torch, lightning": "-c 'import torch, lightning'",
    "--help": "--help",
    "train, smoke": "train experiment=smoke run_dir=smoke",
    "train, NDMAL": f"train model=ndmal {PAPER} steps=10 run_dir=ndmal",
    "train, MSWTN": f"train model=mswtn {PAPER} steps=2 run_dir=mswtn",
    "train, tiny MSWTN": "train experiment=smoke model=mswtn run_dir=tiny",
    "train, 12 cells": "train -m experiment=smoke seed=range(12) run_dir=sweep",
    "train, 12 cells side by side": "train -m experiment=smoke seed=range(12) cluster=gpus run_dir=side",
    "train, in Python": '-c \'import inpaintlab; inpaintlab.train("experiment=smoke", "run_dir=python")\'',
    "check, smoke": "check experiment=smoke",
    "check, NDMAL": f"check model=ndmal {DATA} vgg=vgg16",
    "study, the demo's plan": "study demo --dry-run",
    "study, a plan of 300 cells": "study . --dry-run",
    "evaluate, smoke": "evaluate checkpoint=smoke output=scores",
    "evaluate, val/": "evaluate checkpoint=ndmal images=photos/val protocol=quick output=val",
    "evaluate, phone photos": "evaluate checkpoint=ndmal images=phone masks=masks protocol=quick output=large",
    "evaluate, LPIPS on phone photos": (
        "evaluate checkpoint=ndmal images=two.txt masks=masks protocol.metrics=[lpips_vgg] output=lpips"
    ),
    "predict, one photo": "predict ndmal one.png one_mask.png -o one",
    "predict, phone photos": "predict ndmal phone masks -o filled",
    "predict, in Python": '-c \'import inpaintlab; inpaintlab.load("ndmal")("one.png", "one_mask.png")\'',
    "export, tiny MSWTN": "export tiny -o tiny.onnx",
    "export, MSWTN": "export mswtn -o mswtn.onnx",
    "export, NDMAL of any size": "export ndmal --size any -o any.onnx",
    "evaluate, a graph": "evaluate checkpoint=any.onnx images=photos/val output=graph",
    "convert weights": "convert weights ndmal/weights.safetensors model=ndmal -o converted.safetensors",
    "figure, smoke": "figure smoke -o smoke.pdf",
    "figure, phone photos": "figure ndmal images=phone masks=masks --zoom hole -o phone.pdf",
    "prepare, photos": "prepare photos --size 128 -o prepared",
    "prepare, phone photos": "prepare phone -o prepared-phone",
    "status": "status sweep",
    "report": "report sweep -o report",
    "benchmark": "benchmark model=ndmal parts=[inference]",
}


def write_inputs(photos: Path) -> None:
    Path("photos").symlink_to(photos)
    Path("study.yaml").write_text(f"question: How long does a plan take?\ngrids:\n  - sweep: {CELLS.split()}\n")
    Path("two.txt").write_text("phone/0.jpg\nphone/1.jpg\n")
    for folder in ("phone", "masks"):
        Path(folder).mkdir()
    grain = Image.effect_noise(PHONE_SIZE, 6).convert("RGB")
    for number, path in enumerate(sorted((photos / "val").iterdir())[:PHONE_PHOTOS]):
        photo, mask = Image.open(path).convert("RGB"), Image.new("L", PHONE_SIZE)
        mask.paste(255, (300 * number, 1000, 300 * number + 600, 1500))
        ImageChops.add(photo.resize(PHONE_SIZE), grain, offset=-128).save(f"phone/{number}.jpg", quality=92)
        mask.save(f"masks/{number}.png")
    photo.resize((256, 256)).save("one.png")
    mask.resize((256, 256)).save("one_mask.png")


def watch_memory(process: subprocess.Popen, peaks: list[int]) -> None:
    """Note the peak of each process that it starts. `wait4` would miss the ranks, which nobody waits for."""
    while process.returncode is None:
        with suppress(psutil.Error, OSError, IndexError):
            for child in psutil.Process(process.pid).children(recursive=True):
                peaks.append(int(Path(f"/proc/{child.pid}/status").read_text().split("VmHWM:")[1].split()[0]))
        time.sleep(0.2)


def run(name: str, line: str) -> None:
    words = shlex.split(line)
    for flag, word in zip(["", *words], words):
        if flag == "-o" or word.startswith(("run_dir=", "output=")):
            shutil.rmtree(word.rpartition("=")[2], ignore_errors=True)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    program = [sys.executable] if words[0] == "-c" else [sys.executable, "-m", "inpaintlab"]
    heard, text = [time.perf_counter()], b""
    process = subprocess.Popen([*program, *words], stdout=theirs, stderr=theirs)
    os.close(theirs)
    peaks: list[int] = []
    threading.Thread(target=watch_memory, args=(process, peaks), daemon=True).start()
    with suppress(OSError):  # So a terminal ends.
        while chunk := os.read(ours, 2**16):
            heard.append(time.perf_counter())
            text += chunk
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    heard.append(time.perf_counter())
    silence, seconds = max(after - before for before, after in pairwise(heard)), heard[-1] - heard[0]
    figures = f"{seconds:6.1f} s {max([usage.ru_maxrss, *peaks]) * 1024 / 1e9:5.2f} GB, silent for {silence:.1f} s"
    print(f"{name:<34}{text.decode()[-500:] if status else figures}", flush=True)


if __name__ == "__main__":
    source, scratch, wanted = Path(sys.argv[1]).resolve(), Path(sys.argv[2]), sys.argv[3:]
    scratch.mkdir(parents=True, exist_ok=True)
    os.chdir(scratch)
    if not Path("photos").exists():
        write_inputs(source)
    for name, line in CASES.items():
        if not wanted or any(word in name for word in wanted):
            run(name, line)
