"""The `inpaintlab` command: arguments in, exit code out. Each command's module is imported when it runs."""

import argparse
import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence

from inpaintlab import logs
from inpaintlab.cli.parsers import SWEEPABLE, overview, parser_of
from inpaintlab.distributed.process import set_up_process
from inpaintlab.errors import InpaintlabError, Interrupted
from inpaintlab.progress import importing


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] in ("-sc", "--shell-completion"):  # Hydra's script calls the program without a command.
        argv = ["train", *argv]
    try:
        command = overview().parse_args(argv[:1]).command
        parser = parser_of(command)
        arguments = parser.parse_intermixed_args(argv[1:])
        set_up_process("cpu" if getattr(arguments, "device", None) == "cpu" else "auto")
        atexit.register(_skip_last_collection)
        with logs.to_console():
            code = _run(command, parser, arguments)
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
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


def _skip_last_collection() -> None:
    """Spare the exit a walk through all of torch. Triton, though, would report its uncollected objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def _run(command: str, parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    match command:
        case _ if command in SWEEPABLE:
            return _run_with_hydra(command, parser, arguments)
        case "study":
            if not arguments.dry_run:
                _start_server(trains=True)
            from inpaintlab.launch.study import run_study

            return run_study(arguments.study, arguments.overrides, arguments.config_dir, arguments.dry_run)
        case "predict":
            with importing():
                from inpaintlab.cli.predict import predict
            return predict(**vars(arguments))
        case "prepare":
            from inpaintlab.cli.prepare import prepare

            return prepare(**vars(arguments))
        case "export":
            with importing():
                from inpaintlab.cli.export import export
            export(**vars(arguments))
        case "convert":
            with importing():
                from inpaintlab.cli.convert import convert
            convert(**vars(arguments))
        case "status":
            from inpaintlab.cli.status import status

            status(**vars(arguments))
        case "figure":
            with importing():
                from inpaintlab.cli.figure import figure
            figure(**vars(arguments))
        case "app":
            with importing():
                from inpaintlab.cli.app import app
            app(**vars(arguments))
        case "report":
            with importing():
                from inpaintlab.reporting.report import write_report
            print(write_report(arguments.runs, arguments.output, arguments.baseline, arguments.paper))
            print(f"Report: {arguments.output / 'report.html'}")
    return 0


def _run_with_hydra(command: str, parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    shows = arguments.shell_completion or arguments.help or arguments.hydra_help or arguments.info or arguments.cfg
    if arguments.package and not arguments.cfg:
        parser.error("--package needs --cfg")
    if arguments.resolve and not (arguments.cfg or arguments.help):
        parser.error("--resolve needs --cfg or --help")
    if command in ("train", "evaluate") and not shows:
        _start_server(trains=command == "train")
    from inpaintlab.cli import hydra_flags, jobs
    from inpaintlab.launch.plan import Planner

    if arguments.shell_completion:
        hydra_flags.complete(arguments.overrides)
        return 0
    planner = Planner(command, arguments.config_dir, arguments.config_name)
    sweep = planner.read(arguments.overrides, arguments.multirun)
    if shows:
        hydra_flags.show(planner, sweep, parser, arguments)
        return 0
    if command == "check":
        return jobs.check(planner, sweep)
    return jobs.benchmark(planner, sweep) if command == "benchmark" else jobs.run(planner, sweep)


def _start_server(trains: bool) -> None:
    """Let the fork server import torch while this process plans."""
    from inpaintlab.distributed.forkserver import CAN_FORK, start_server

    if CAN_FORK:
        start_server(trains)
