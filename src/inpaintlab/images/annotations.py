"""Recognising the files of annotation tools, which hold shapes as text and are neither masks nor lists."""

import re
from pathlib import Path

from inpaintlab.errors import InpaintlabError

JSON = r'\s*(\{\s*["}]|\[\s*["{\[\]])'
KINDS = {
    "a LabelMe annotation file": JSON + r'.*shapes"\s*:',
    "a COCO annotation file": JSON + r'.*(annotations|segmentation|licenses|categories|images(?="\s*:\s*\[\s*\{))"\s*:',
    "a JSON file": JSON,
    "a CVAT annotation file": r"\s*(<\?xml.*)?<annotations\b",
    "an XML file": r"\s*<(\?xml|annotation)\b",
    "a YOLO label file": r"\s*\d+( +-?\d[\d.e-]*){4,} *(\n|$)",
}


def refuse_annotations(path: Path) -> None:
    """Raise if a text file is an annotation tool's, or other JSON or XML."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(65_536)
    for kind, pattern in KINDS.items():
        if re.match(pattern, start, re.DOTALL):
            raise InpaintlabError(
                f"{path} is {kind}, which is not supported. Give image files, such as masks exported as PNG, "
                "a folder of them, or a list with one path on each line."
            )
