"""The `inpaintlab` command: arguments in, exit code out. Each command's module is imported when it runs."""

import argparse
import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from inpaintlab import logs
from inpaintlab.errors import InpaintlabError, Interrupted
from inpaintlab.launch.process import set_up_process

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
    "predict": "Fill the holes in photos",
    "export": "Write a model as ONNX",
    "convert": "Turn another project's published weights into a weights file",
    "prepare": "Turn a dataset into a folder of resized images",
}
INFO_TOPICS = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
COMPLETION = 'for tab completion, run: eval "$(inpaintlab -sc install=bash)"'


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, 0 or more, not {text!r}")
    return int(text)


def _size(text: str) -> int | list[int]:
    given = [_count(side) for side in text.strip("[]").split(",", 1)]
    return given[0] if given[0] == given[-1] else given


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


def _parser(command: str) -> argparse.ArgumentParser:
    description, has_own_help = FILE_COMMANDS.get(command), command in SWEEPABLE
    parser = argparse.ArgumentParser(f"inpaintlab {command}", description=description, add_help=not has_own_help)
    add = parser.add_argument
    if command == "study":
        add("study", type=Path, help="a folder with a study.yaml, or the name of a study that ships with inpaintlab")
        add("--dry-run", action="store_true", help="list the cells and their states")
    if command in (*SWEEPABLE, "study"):
        add("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
        add("-cd", "--config-dir", type=Path, help="a folder with your own experiment/, model/, mask/ ... files")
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
        add("images", type=Path, metavar="IMAGES", help="a photo, a folder or a list")
        add("masks", type=Path, metavar="MASKS", help="one mask for all, or a folder or list of masks named like them")
        add(
            "--hole",
            choices=["white", "black", "opaque", "transparent"],
            default="white",
            help="which part of a mask is the hole (default: white, or whatever was painted or erased)",
        )
        add("--labels", metavar="A,B", help="only these label numbers or colours are the hole, e.g. 15,60 or red")
        add("--pair", metavar="PHOTO:MASK", help="for names that differ, e.g. 'test*:mask*' or '*_input:*_mask'")
        add("--format", choices=["png", "tif", "tiff", "jpg", "jpeg", "webp"], help="of the results (default: png)")
        add("--quality", type=_quality, metavar="1-100", help="of JPEG or WebP results; WebP is lossless at 100")
        add("--dilate", type=_count, default=0, metavar="N", help="widen the hole by N pixels")
        add("--max-size", type=_count, metavar="PX", help="run the model at up to this size before shrinking a photo")
        add("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
        add("--precision", choices=["fp32", "bf16"], default="fp32")
        add("--compile", action="store_true", help="pays off over thousands of photos")
        add("--runtime", choices=["onnxruntime", "openvino"], help="for an .onnx file (default: onnxruntime)")
    if command == "export":
        add("--size", type=_size, metavar="SIDE|H,W", help="of the graph's images (default: the training size)")
        add("--int8", type=Path, metavar="PHOTOS", help="use 8 bits, with ranges from this folder or list of photos")
    if command == "convert":
        add("model", choices=["lama"], help="whose files these are")
        add("source", type=Path, metavar="SOURCE", help="the zip, the folder that it unpacks to, or the checkpoint")
    if command in ("report", "status"):
        add("runs", type=Path, nargs="+", metavar="RUNS", help="folders to search for runs and results")
    if command == "report":
        add("--baseline", metavar="ROW", help="the row to compare the others with (default: the first)")
        add("--paper", action="append", default=[], metavar="TABLE", help="show a paper's table, e.g. mswtn_table1")
    if command == "prepare":
        add("source", type=Path, metavar="SOURCE", help="a dataset's folder, or one with parquet shards")
        add("--size", type=_count, default=256, help="of the shorter side (default: 256)")
        add("--split", choices=["mswtn", "ndmal"], default="mswtn", help="for CelebA-HQ (default: mswtn)")
        add("--val-list", help="a file that lists the validation images")
        add("--workers", type=_count, default=0, help="threads (default: one a core)")
    if command in ("predict", "export", "convert", "report", "prepare"):
        add("-o", "--output", type=Path, required=True, metavar="OUT")
    return parser


def _overview() -> argparse.ArgumentParser:
    summaries = {name: summary for name, (summary, _) in SWEEPABLE.items()} | FILE_COMMANDS
    parser = argparse.ArgumentParser(
        "inpaintlab",
        description="commands:\n" + "\n".join(f"  {name:<11}{summary}" for name, summary in summaries.items()),
        epilog=f"`inpaintlab COMMAND --help` shows a command's arguments;\n{COMPLETION}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=summaries, metavar="COMMAND")
    return parser


def _run_with_hydra(command: str, parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    from inpaintlab.launch import commands, showing
    from inpaintlab.launch.plan import Planner

    if arguments.package and not arguments.cfg:
        parser.error("--package needs --cfg")
    if arguments.resolve and not (arguments.cfg or arguments.help):
        parser.error("--resolve needs --cfg or --help")
    if arguments.shell_completion:
        showing.complete(arguments.overrides, SWEEPABLE | FILE_COMMANDS, [*SWEEPABLE, "study"])
        return 0
    planner = Planner(command, arguments.config_dir, arguments.config_name)
    sweep = planner.read(arguments.overrides, arguments.multirun)
    if arguments.help or arguments.hydra_help:
        showing.show_help(planner, sweep, parser, arguments)
    elif arguments.info:
        showing.show_info(planner, sweep, arguments.info)
    elif arguments.cfg:
        showing.show_config(planner, sweep, arguments.cfg, arguments.package, arguments.resolve)
    elif command == "check":
        return commands.check(planner, sweep)
    elif command == "benchmark":
        return commands.benchmark(planner, sweep)
    else:
        return commands.run(planner, sweep)
    return 0


def _run(command: str, arguments: argparse.Namespace) -> int:
    from inpaintlab.progress import importing, waiting

    if command != "study":  # A user's callback may rely on the last collection, which flushes its files.
        atexit.register(gc.freeze)
    match command:
        case "study":
            with importing():
                from inpaintlab.launch.study import run_study

            return run_study(arguments.study, arguments.overrides, arguments.config_dir, arguments.dry_run)
        case "predict":
            with importing():
                from inpaintlab.api.predict import predict
            return predict(**vars(arguments))
        case "prepare":
            from inpaintlab.api.prepare import prepare

            return prepare(**vars(arguments))
        case "export":
            with importing():
                from inpaintlab.api.export import export
            export(**vars(arguments))
        case "convert":
            with importing():
                from inpaintlab.api.convert import convert
            convert(arguments.source, arguments.output)
        case "status":
            from inpaintlab.reporting.status import status_text

            with waiting("reading runs", in_logs=False):
                text = status_text(arguments.runs)
            print(text)
        case "report":
            with importing():
                from inpaintlab.reporting.report import write_report
            print(write_report(arguments.runs, arguments.output, arguments.baseline, arguments.paper))
            print(f"Report: {arguments.output / 'report.html'}")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] in ("-sc", "--shell-completion"):  # Hydra's script calls the program without a command.
        argv = ["train", *argv]
    command = _overview().parse_args(argv[:1]).command
    parser = _parser(command)
    arguments = parser.parse_intermixed_args(argv[1:])
    try:
        set_up_process("cpu" if getattr(arguments, "device", None) == "cpu" else "auto")
        with logs.to_console():
            return _run_with_hydra(command, parser, arguments) if command in SWEEPABLE else _run(command, arguments)
    except (InpaintlabError, OSError) as error:
        if os.environ.get("INPAINTLAB_DEBUG"):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Interrupted as stop:
        print(f"Stopped by {signal.Signals(stop.signal_number).name}. The same command continues.", file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
