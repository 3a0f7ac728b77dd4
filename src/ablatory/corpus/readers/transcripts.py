"""Subtitles and notebooks: what was said or written, without the machinery around it."""

import html
import json
import re
from collections.abc import Iterator

from ablatory.corpus.readers.base import Reading, broken
from ablatory.corpus.readers.text import read_whole

_TIMES = re.compile(  # with the number or name before them
    r"^(?:\d+ *\n|\n.+\n)? *[\d:.,]{7,12}(?: *--> *\d.*|,[\d:.]{7,12})$"  # SRT, VTT, SBV
    r"|^Dialogue:(?:[^,\n]*,){9}",  # ASS, SSA
    re.MULTILINE,
)
_AFTER_CUE = re.compile(r"\n(?:\nNOTE\b|Comment:|\n\[Fonts\]|\n\[Graphics\])")
_STYLING = re.compile(r"</?\w[^<>\n]*>|\{\\[^{}\n]*\}")


def read_subtitles(reading: Reading) -> Iterator[str]:
    header, *cues = _TIMES.split(read_whole(reading))
    lines: list[str] = []
    for cue in cues:
        said = html.unescape(_STYLING.sub("", _AFTER_CUE.split(cue)[0])).replace("\\N", "\n")
        new = [line.strip() for line in said.split("\n") if line.strip()]
        # Captions on the web may scroll, and show the last line again above each new one.
        lines += new[1:] if header.startswith("WEBVTT") and new[:1] == lines[-1:] else new
    yield "\n".join(lines)


def read_notebook(reading: Reading) -> Iterator[str]:
    """The text and code cells. Outputs are mostly pictures and logs."""
    try:
        cells = json.loads(read_whole(reading))["cells"]
    except (ValueError, KeyError) as error:
        raise broken("notebook", error) from None
    yield "\n\n".join(filter(None, ("".join(cell["source"]).strip("\n") for cell in cells)))
