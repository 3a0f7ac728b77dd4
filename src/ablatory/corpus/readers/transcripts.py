"""Subtitles and notebooks: what was said or written, without the machinery around it."""

import html
import json
import re
from collections.abc import Iterator

from ablatory.corpus.readers.base import Reading, broken
from ablatory.corpus.readers.text import read_whole

_CUE = re.compile(
    r"^ *[\d:.,]{7,12}(?: *--> *\d.*|,[\d:.]{7,12})\n((?:.+\n?)*)"  # SubRip, WebVTT, SubViewer
    r"|^Dialogue:(?:[^,\n]*,){9}(.*)",  # SubStation Alpha
    re.MULTILINE,
)
_STYLING = re.compile(r"</?\w[^<>\n]*>|\{\\[^{}\n]*\}")


def read_subtitles(reading: Reading) -> Iterator[str]:
    lines = [""]
    for cue in _CUE.finditer(re.sub(r"\n[ \t]+\n(?=\d+\n)", "\n\n", read_whole(reading))):
        said = html.unescape(_STYLING.sub("", cue[1] or cue[2] or "")).replace("\\N", "\n")
        # Captions that scroll show the last line again above each new one.
        new = [line.strip() for line in said.split("\n") if line.strip()]
        lines += new[1:] if new[:1] == lines[-1:] else new
    yield "\n".join(lines[1:])


def read_notebook(reading: Reading) -> Iterator[str]:
    """The text and code cells. Outputs are mostly pictures and logs."""
    try:
        cells = json.loads(read_whole(reading))["cells"]
    except (ValueError, KeyError) as error:
        raise broken("notebook", error) from None
    yield "\n\n".join(filter(None, ("".join(cell["source"]).strip("\n") for cell in cells)))
