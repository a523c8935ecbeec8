"""The arguments of each command."""

import argparse

from inpaintlab.storage.ownership import local_path

SWEEPABLE = {
    "train": ("Train a model, or resume it", "model=ndmal dataset=folder dataset.root=DIR run_dir=OUT"),
    "check": ("Find what would fail in training, and train nothing", "dataset=folder dataset.root=DIR"),
    "evaluate": ("Score a run, another model's outputs or a baseline", "checkpoint=RUN images=DIR output=OUT"),
    "benchmark": ("Measure a model's size and speed", "model=ndmal precision=bf16 compile=true"),
}
FILE_COMMANDS = {
    "study": "Check, launch and report a study",
    "status": "List cells with their state, step and score, and why they failed",
    "report": "Gather runs and results into tables and a page",
    "figure": "Draw the same photos, filled by several runs, as PDF or PNG",
    "app": "Open a local page on which to brush over a photo and see each run's fill",
    "predict": "Fill the holes in photos",
    "export": "Write a model as ONNX or TorchScript",
    "convert": "Turn another project's published weights into a weights file",
    "prepare": "Turn a dataset into a folder of resized images",
}
INFO_TOPICS = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
COMPLETION = 'for tab completion, run: eval "$(inpaintlab -sc install=bash)"'


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, 0 or more, not {text!r}")
    return int(text)


def _size(text: str) -> int | list[int] | str:
    if text == "any":
        return text
    given = [_count(side) for side in text.strip("[]").split(",", 1)]
    return given[0] if given[0] == given[-1] else given


def _counts(text: str) -> list[int]:
    return [_count(number) for number in text.strip("[]").split(",")]


def _margins(text: str) -> tuple[int, ...]:
    if len(margins := _counts(text)) != 4 or not any(margins):
        raise argparse.ArgumentTypeError(f"expected four numbers of pixels, not all 0, such as 64,0,64,0, not {text!r}")
    return tuple(margins)


def _port(text: str) -> int:
    if not 0 < _count(text) < 2**16:
        raise argparse.ArgumentTypeError(f"expected a port from 1 to 65535, not {text}")
    return int(text)


def _quality(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 100:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 100, not {text!r}")
    return int(text)


def _add_hydras_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--multirun", action="store_true", help="sweep over comma-separated values, range() or glob()")
    add("-cn", "--config-name", metavar="NAME", help="a primary config of your own, in --config-dir")
    add("-p", "--package", metavar="KEY", help="with --cfg, print only this part")
    add("--resolve", action="store_true", help="with --cfg or --help, resolve interpolations")
    add_alone = parser.add_mutually_exclusive_group().add_argument
    add_alone("-c", "--cfg", nargs="?", const="job", choices=["job", "hydra", "all"], help="print every setting")
    add_alone("-i", "--info", nargs="?", const="all", choices=INFO_TOPICS, help="print how the config is composed")
    add_alone("-sc", "--shell-completion", action="store_true", help=COMPLETION)
    add_alone("-h", "--help", action="store_true", help="print this, the groups and the settings")
    add_alone("--hydra-help", action="store_true", help="print Hydra's own groups")


def parser_of(command: str) -> argparse.ArgumentParser:
    description, has_own_help = FILE_COMMANDS.get(command), command in SWEEPABLE
    parser = argparse.ArgumentParser(f"inpaintlab {command}", description=description, add_help=not has_own_help)
    add = parser.add_argument
    if command == "study":
        add(
            "study",
            type=local_path,
            help="a folder with a study.yaml, or the name of a study that ships with inpaintlab",
        )
        add("--dry-run", action="store_true", help="list the cells and their states")
    if command in SWEEPABLE:
        parser.description, example = SWEEPABLE[command]
        parser.epilog = f"example: inpaintlab {command} {example}"
        _add_hydras_flags(parser)
    if command in ("predict", "export"):
        graphs = ".onnx file, " if command == "predict" else ""
        add("run", metavar="RUN", help=f"a run folder, checkpoint, {graphs}weights file or Hugging Face repository")
        add("--allow-class", metavar="A,B", help="the classes of your own that the weights may build")
        add("--seed", type=_count, default=0, help="of the noise, for a generator that draws any (default: 0)")
    if command == "predict":
        add("images", type=local_path, metavar="IMAGES", help="a photo, a folder or a list")
        add(
            "masks",
            type=local_path,
            nargs="?",
            metavar="MASKS",
            help="one mask for all, or a folder or list of masks named like them",
        )
        add(
            "--hole",
            choices=["white", "black", "opaque", "transparent"],
            default="white",
            help="which part of a mask is the hole (default: white, or whatever was painted or erased)",
        )
        add("--labels", metavar="A,B", help="only these label numbers or colours are the hole, e.g. 15,60 or red")
        add("--pair", metavar="PHOTO:MASK", help="for names that differ, e.g. 'test*:mask*' or '*_input:*_mask'")
        add("--merge", action="store_true", help="join each photo's masks into one hole")
        add("--extend", type=_margins, metavar="LEFT,TOP,RIGHT,BOTTOM", help="add so many pixels, and fill them too")
        add("--format", choices=["png", "tif", "tiff", "jpg", "jpeg", "webp"], help="of the results (default: png)")
        add("--quality", type=_quality, metavar="1-100", help="of JPEG or WebP results; WebP is lossless at 100")
        add("--dilate", type=_count, default=0, metavar="N", help="widen the hole by N pixels")
        add("--max-size", type=_count, metavar="PX", help="run the model at up to this size before shrinking a photo")
        add("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
        add("--precision", choices=["fp32", "bf16"], default="fp32")
        add("--compile", action="store_true", help="pays off over thousands of photos")
        add("--runtime", choices=["onnxruntime", "openvino"], help="for an .onnx file (default: onnxruntime)")
    if command == "export":
        add("--size", type=_size, metavar="SIDE|H,W|any", help="of the graph's images (default: the training size)")
        add(
            "--int8",
            type=local_path,
            metavar="PHOTOS",
            help="use 8 bits, with ranges from this folder or list of photos",
        )
    if command == "convert":
        add("kind", choices=["weights", "lama"], help="a plain state dict, or the files of LaMa's authors")
        add("source", type=local_path, metavar="SOURCE", help="the file or, for LaMa, also its zip or folder")
    if command in (*SWEEPABLE, "study", "convert"):
        add("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
        add("-cd", "--config-dir", type=local_path, help="a folder with your own experiment/, model/, mask/ ... files")
    if command in ("report", "status"):
        add("runs", type=local_path, nargs="+", metavar="RUNS", help="folders to search for runs and results")
    if command == "status":
        add("--sort", choices=["best", "score", "name", "state", "step"], help="the best, or the furthest, come first")
        add("-f", "--follow", action="store_true", help="print it again at each change, until no cell runs or waits")
        add("--json", action="store_true", dest="as_json", help="print a list with an object for each cell")
    if command in ("figure", "app"):
        further = ", baselines, and evaluate's settings for photos and masks" * (command == "figure")
        add("runs", nargs="+", metavar="RUNS", help=f"in this order: runs, sweeps, weights files or graphs{further}")
        add("--labels", metavar="A,B", help="one for each model (default: its name)")
        add("--allow-class", metavar="A,B", help="the classes of your own that the weights may build")
    if command == "figure":
        add("--photos", metavar="N|A,B", help="how many photos, or their names in this order (default: 4)")
        zoom = "a square to enlarge, as shares of the photo, or none. Give it once, or once for each photo"
        add("--zoom", action="append", default=[], metavar="X,Y,SIDE|hole", help=zoom)
    if command == "app":
        add("--port", type=_port, default=7860, metavar="N", help="default: 7860")
        add("--host", default="127.0.0.1", help="the address to listen on (default: this machine only)")
        add("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    if command == "report":
        add("--baseline", metavar="ROW", help="the row to compare the others with (default: the first)")
        add("--paper", action="append", default=[], metavar="TABLE", help="show a paper's table, e.g. mswtn_table1")
    if command == "prepare":
        add("source", type=local_path, metavar="SOURCE", help="a dataset's folder, or one with parquet shards")
        add("--size", type=_count, default=256, help="of the shorter side (default: 256)")
        add("--split", choices=["mswtn", "ndmal"], default="mswtn", help="for CelebA-HQ (default: mswtn)")
        add("--val-list", help="a file that lists the validation images")
        add("--workers", type=_count, default=0, help="threads (default: one a core)")
    if command in ("predict", "prepare"):
        add("--value-range", type=_counts, metavar="LOW,HIGH", help="black and white, in photos of more than 8 bits")
    if command in ("predict", "export", "convert", "report", "figure", "prepare"):
        add("-o", "--output", type=local_path, required=True, metavar="OUT")
    return parser


def overview() -> argparse.ArgumentParser:
    summaries = {name: summary for name, (summary, _) in SWEEPABLE.items()} | FILE_COMMANDS
    parser = argparse.ArgumentParser(
        "inpaintlab",
        description="commands:\n" + "\n".join(f"  {name:<11}{summary}" for name, summary in summaries.items()),
        epilog=f"`inpaintlab COMMAND --help` shows a command's arguments;\n{COMPLETION}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=summaries, metavar="COMMAND")
    return parser
