"""Hydra's flags that show something and run nothing: --help, --cfg, --info and shell completion."""

import argparse
import logging
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import yaml
from omegaconf import OmegaConf

from inpaintlab.cli.parsers import FILE_COMMANDS, SWEEPABLE
from inpaintlab.config.composer import Composer
from inpaintlab.config.overrides import Overrides, read_overrides
from inpaintlab.config.reference import as_help
from inpaintlab.config.resolve import escaped
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch.plan import Planner, Sweep

log = logging.getLogger(__name__)


def show(planner: Planner, sweep: Sweep, parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    """Print what --help, --hydra-help, --info or --cfg asks for."""
    if arguments.cfg:
        _show_config(planner, sweep, arguments.cfg, arguments.package, arguments.resolve)
        return
    composer, overrides = planner.composer, sweep.overrides.fixed()
    own = argparse.Namespace(overrides=list(overrides), resolve=arguments.resolve)
    with composer.explaining(overrides):
        if arguments.info:
            composer.hydra().show_info(arguments.info, composer.name, list(overrides))
        elif arguments.hydra_help:
            composer.hydra().hydra_help(composer.name, parser, own)
        else:
            print(parser.format_help())
            composer.hydra().app_help(composer.name, parser, own)
            print(as_help(planner.command))


def _show_config(planner: Planner, sweep: Sweep, kind: str, package: str | None, resolve: bool) -> None:
    """Print the settings with which each cell would run or, if none could, the config as Hydra shows it."""
    composer, overrides = planner.composer, sweep.overrides.fixed()
    if kind == "job" and sweep.is_grid:
        try:
            plan = planner.plan(sweep)
        except InpaintlabError as error:
            composer.compose(overrides)
            log.warning(f"These settings could not run yet. {error}")
        else:
            chosen = [_select(spec.settings.model_dump(), package) for spec in plan.jobs]
            print(yaml.safe_dump_all(chosen, sort_keys=False, default_flow_style=None), end="")
            if plan.problems:
                raise InpaintlabError("\n  ".join([f"{len(plan.problems)} cells cannot run:", *plan.problems]))
            return
    with composer.explaining(overrides):
        composer.hydra().show_cfg(composer.name, list(overrides), kind, package, resolve)


def _select(settings: dict[str, Any], package: str | None) -> Any:
    if package in (None, "_global_"):
        return settings
    absent = object()
    node = OmegaConf.select(OmegaConf.create(escaped(settings)), str(package), default=absent)
    if node is absent:
        raise InpaintlabError(f"--package: there is no {package} in the settings")
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def complete(request: Sequence[str]) -> None:
    """Answer Hydra's script for tab completion. `request` is install=SHELL, uninstall=SHELL or query=SHELL."""
    commands, with_overrides = SWEEPABLE | FILE_COMMANDS, [*SWEEPABLE, "study"]
    if not any(word.startswith("query=") for word in request):
        composer = Composer("train")
        with composer.explaining(Overrides()):
            composer.hydra().shell_completion(composer.name, list(request))
        return
    line = os.environ.get("COMP_LINE", "")
    *words, typing = [*line.split(), ""] if line.endswith(" ") else line.split() or [""]
    command = next((word for word in words if word in commands), None)
    if command is None:
        print("\n".join(name for name in commands if name.startswith(typing)))
    elif command in with_overrides and not typing.startswith("-") and words[-1] not in ("-cd", "--config-dir"):
        with suppress(InpaintlabError, ValueError):  # Half a command line is no error.
            _complete_override("train" if command == "study" else command, " ".join(words), typing, request)


def _complete_override(command: str, typed: str, typing: str, request: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-cd", "--config-dir", type=os.path.expanduser)
    known, others = parser.parse_known_args(shlex.split(typed))
    composer = Composer(command, known.config_dir)
    overrides = read_overrides([word for word in others if "=" in word and word[0] != "-"], multirun=False)
    groups = overrides.fixed().where(composer.is_group)
    os.environ["COMP_LINE"] = " ".join(["inpaintlab", *groups, typing])
    # Hydra 1.3 cannot build its own parser under Python 3.14 (hydra#3121), and the line now holds only overrides.
    parsing = patch("hydra._internal.utils.get_args", lambda words: argparse.Namespace(overrides=words, multirun=False))
    with composer.explaining(Overrides()), parsing:
        composer.hydra().shell_completion(composer.name, list(request))
