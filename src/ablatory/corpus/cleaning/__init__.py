"""Make text read like the book. Cleaning what is already clean changes nothing."""

import re
from collections import Counter
from typing import Literal

from ablatory.corpus.cleaning.characters import repair_characters
from ablatory.corpus.cleaning.gutenberg import strip_gutenberg
from ablatory.corpus.cleaning.prose import DOT_LEADER, has_dot_leader, may_have_dot_leader
from ablatory.corpus.cleaning.wrapping import unwrap

Style = Literal[
    "wrapped",  # prose whose lines may have been broken to fit a width
    "flowing",  # prose whose line breaks are all meant
    "record",  # which may be code, so its lines and indents are kept
    "verbatim",  # code, whose whitespace is all kept
]

_BLANK_LINES = re.compile(r"\n\n\n+")
# A data URL, or how PNG, JPEG, GIF, WebP, PDF and ZIP files start in base64.
_BASE64_SIGNS = (";base64,", "iVBORw0KGg", "/9j/4", "R0lGOD", "UklGR", "JVBERi0", "UEsDB")
_SHORTEST_FILE = 60
_BASE64 = r"""[A-Za-z0-9+/]{40,}+(?:\n[A-Za-z0-9+/]++(?==*+(?:[\n"')]|\Z)))*+=*"""
_DATA_URL = rf"data:[\w/+.;=-]{{0,80}};base64,\n?{_BASE64}"
_EMBEDDED_FILE = re.compile(
    rf"!\[[^\[\]]{{0,200}}\]\({_DATA_URL}\)|{_DATA_URL}|(?:{'|'.join(_BASE64_SIGNS[1:])}){_BASE64}"
)


def clean_text(text: str, style: Style, removed: Counter[str]) -> str:
    """Clean `text`, counting in `removed` what was taken out. Unless empty, it ends a line."""
    # One repair can uncover another, as when joining two lines completes a marker.
    while (cleaned := _clean_once(text, style, removed)) != text:
        text = cleaned
    return text


def _clean_once(text: str, style: Style, removed: Counter[str]) -> str:
    text = repair_characters(text, removed)
    if "Gutenberg" in text or "GUTENBERG" in text:
        before, text = len(text), strip_gutenberg(text)
        removed["characters of Project Gutenberg's notices"] += before - len(text)
    if len(text) > _SHORTEST_FILE and any(sign in text for sign in _BASE64_SIGNS):
        before, text = len(text), _EMBEDDED_FILE.sub("", text)
        removed["characters of base64"] += before - len(text)
    if style != "verbatim":
        text = text.replace("\xa0", " ").replace("\u202f", " ").rstrip()
    if style in ("wrapped", "flowing"):
        lines = [line.rstrip() for line in text.split("\n")]
        for index, line in enumerate(lines if may_have_dot_leader(text) else []):
            if has_dot_leader(line):
                lines[index] = DOT_LEADER.sub(" ", line).rstrip()
                removed["dot leaders"] += 1
        text = "\n".join(lines)
        if style == "wrapped":
            text = unwrap(text)
        text = _BLANK_LINES.sub("\n\n", text).strip("\n")
    if not text or text.isspace():
        return ""
    return text if text.endswith("\n") else text + "\n"
