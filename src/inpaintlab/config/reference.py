"""The reference of settings, made from the schema and conf/. `--help` prints it, and docs/settings.md holds it."""

import textwrap
from collections.abc import Iterator
from importlib.resources import files
from typing import Any, NamedTuple

import yaml
from pydantic import BaseModel

from inpaintlab.config import schema

CONF = files("inpaintlab.conf")
COMMANDS: dict[str, type[BaseModel]] = {
    "train": schema.Train,
    "evaluate": schema.Evaluate,
    "check": schema.Check,
    "benchmark": schema.Benchmark,
}
NESTED: dict[str, type[BaseModel]] = {
    "adversarial": schema.Adversarial,
    "protocol": schema.Protocol,
    "cluster": schema.GpuCluster,
}
# Groups that set other keys, and leave none of their own in the settings.
CHOOSERS = {
    "experiment": "A file of settings, which may bring its own sweep and launcher.",
    "recipe": "The losses, the discriminator, the optimisers and the length. The model chooses the default.",
    "ablation": "A named change to the model or the recipe.",
}
HEAD = """# Settings

Give a setting as `KEY=VALUE` after the command. `inpaintlab COMMAND --help` prints the same explanations, and `--cfg` prints the values that a command would use.

<!-- Written by `make docs` from src/inpaintlab/config/schema. -->
"""  # noqa: E501


class Setting(NamedTuple):
    key: str
    default: str
    explanation: str


def settings_of(command: str) -> Iterator[Setting]:
    """Each setting of a command that a user can give. The explanation of a group ends with its options."""
    defaults = _defaults(command)
    explained = ({} if command == "evaluate" else CHOOSERS) | _explanations(COMMANDS[command])
    for key, text in explained.items():
        group = CONF / key
        options = sorted(file.name.removesuffix(".yaml") for file in group.iterdir()) if group.is_dir() else []
        is_shown = key in defaults and key != "recipe" and (command == "evaluate" or "recipe sets it" not in text)
        default = _as_typed(defaults[key]) if is_shown else ""
        yield Setting(key, default, text + f" Options: {', '.join(f'`{name}`' for name in options)}." * bool(options))
        for name, nested in _explanations(NESTED[key]).items() if key in NESTED else ():
            yield Setting(f"{key}.{name}", "", nested)


def _explanations(model: type[BaseModel]) -> dict[str, str]:
    """Those about the networks come first, and those that all commands share last."""
    explained: dict[str, str] = {}
    for each in (schema.Learning, model, schema.Common):
        fields = each.model_fields if issubclass(model, each) else {}
        later = schema.Common.model_fields if each is not schema.Common and issubclass(model, schema.Common) else {}
        explained |= {
            name: field.description for name, field in fields.items() if field.description and name not in later
        }
    return explained


def _defaults(name: str) -> dict[str, Any]:
    config = yaml.safe_load((CONF / f"{name}.yaml").read_text())
    found: dict[str, Any] = {}
    for entry in config.pop("defaults", ()):
        found |= entry if isinstance(entry, dict) else {} if entry == "_self_" else _defaults(entry)
    return found | {key: value for key, value in config.items() if not isinstance(value, dict)}


def _as_typed(value: Any) -> str:
    return yaml.safe_dump(value, default_flow_style=True).removesuffix("...\n").strip().replace(", ", ",")


def as_help(command: str) -> str:
    """The explanations for a terminal."""
    lines = ["== What the settings mean =="]
    for key, default, explanation in settings_of(command):
        lines += [f"{key}={default}" if default else key]
        lines += textwrap.wrap(explanation.replace("`", ""), 100, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines)


def as_page() -> str:
    """The page of the manual. `check` and `benchmark` list only what they add to `train`."""
    lines, of_train = [HEAD], set(settings_of("train"))
    for command in COMMANDS:
        adds = command in ("check", "benchmark")
        lines += [f"## `{command}`\n", *["It takes the settings of `train`, and these.\n"] * adds]
        lines += ["| key | default | meaning |", "|---|---|---|"]
        for setting in (each for each in settings_of(command) if not (adds and each in of_train)):
            lines.append(f"| `{setting.key}` | {setting.default and f'`{setting.default}`'} | {setting.explanation} |")
        lines.append("")
    return "\n".join(lines)
