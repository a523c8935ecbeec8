"""Reading config files as people save them."""

import io
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from inpaintlab.errors import InpaintlabError

PACKAGE_LINE = re.compile(r"(?:---)?\s*#\s*@package\s+(\S+)\s*(?:#.*)?")
BEFORE_CONTENT = re.compile(r"(?:---)?\s*(?:#.*)?|%.*")


class ConfigFiles(FileConfigSource):
    """Hydra's own source misses `# @package` below a comment, `---` or a byte order mark, and names no bad file."""

    @staticmethod
    def scheme() -> str:
        return "yaml"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        content, package = _parse(path.read_bytes(), path)
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(content), {"package": package})


@lru_cache(maxsize=1024)  # Each cell of a sweep reads the same files.
def _parse(content: bytes, path: Path) -> tuple[Any, str | None]:
    try:
        text = content.decode("utf-8-sig")
        return OmegaConf.to_container(OmegaConf.load(io.StringIO(text))), _package(text, path)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InpaintlabError(f"{path} is not UTF-8 text, in line {line}. Save it as UTF-8.") from error
    except (yaml.YAMLError, OSError) as error:  # OmegaConf's OSError is for a file that holds a single number.
        reason = " ".join(str(error).replace('in "<file>", ', "in ").split())
        raise InpaintlabError(f"Cannot read {path}: {reason}") from error


def _package(text: str, path: Path) -> str | None:
    has_content = False
    for number, line in enumerate(text.splitlines(), start=1):
        if header := PACKAGE_LINE.fullmatch(line):
            if has_content:
                raise InpaintlabError(f"{path}: `# @package` in line {number} must stand above the first setting")
            return header[1]
        has_content = has_content or not BEFORE_CONTENT.fullmatch(line)
    return None
