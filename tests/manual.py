"""Reading the manual's files, commands and Python blocks."""

import re
import shlex
import sys
from pathlib import Path

from support import ROOT

NAMED_FILE = r"`([\w/]+\.(?:py|yaml))`:\n\n```\w+\n(.*?)```"


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def from_this_folder():
    sys.path.insert(0, ".")


def write_files(text):
    """Write each block that follows its file's name."""
    for name, content in re.findall(NAMED_FILE, text, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def commands_in(text):
    lines = text.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("inpaintlab ")]
