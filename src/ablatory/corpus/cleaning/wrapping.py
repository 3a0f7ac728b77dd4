"""Undo hard wrapping in plain text and Markdown."""

import re
from itertools import pairwise

from ablatory.corpus.cleaning.hyphens import resolve_hyphens
from ablatory.corpus.cleaning.prose import (
    continues_sentence,
    ends_sentence,
    first_word_length,
    is_unspaced,
    join_lines,
    starts_item,
)

_WIDTHS = range(38, 133)
_NARROW = 58  # a line of verse is shorter
_FENCES = ("```", "~~~", "---\n", "+++\n")
_FENCED = re.compile(
    r"^( *(?:```|~~~)(?s:.*?)(?:\n *(?:```|~~~).*|\Z)"
    r"|\A(?:---|\+\+\+)\n[\w-]+ ?[:=](?s:.{0,9999}?)\n(?:---|\+\+\+|\.\.\.)$)",  # front matter
    re.MULTILINE,
)
# How a message, an entry of a log or a setting starts: a time or a date, or a name and a colon.
_LABEL = re.compile(r"\[?\d{1,4}[:/.-]\d\d?[:/.\] -]|<[^\s<>]+> |[\w.@-]+(?: [A-Z]\w*)?: ")
_STOP_IN_LINE = re.compile(r"[.!?।؟][\"'”’«»)]* +\S|[。！？].")
_NOT_PROSE = re.compile(r"[#>|+=<]|---|\.\. ")  # at the start: headings, quotes, tables, rules
_COLUMNS_OR_CODE = re.compile(r"\S(?:    |\t| \| )|[{}]$|\);$|^\s*[\w.\[\]]+(?: \S?= |\()")
_HINTS = ("    ", "\t", " | ", "= ", "{", "}", "(")  # cheaper to look for


def unwrap(text: str) -> str:
    """Rejoin lines that were broken only to fit the width to which the text is wrapped."""
    sections = _FENCED.split(text) if any(mark in text for mark in _FENCES) else [text]
    prose = "".join(sections[::2])
    has_sentences = sum(map(prose.count, ".!?。")) > len(prose) / 2000  # unlike a list or a log
    if not has_sentences or (width := _wrap_width(prose.split("\n"))) is None:
        return text
    for index in range(0, len(sections), 2):
        blocks = sections[index].split("\n\n")
        sections[index] = "\n\n".join([_unwrap_block(block, width) for block in blocks])
    return resolve_hyphens("".join(sections))


def _columns(line: str) -> int:
    return 2 * len(line) if is_unspaced(line[len(line) // 2 : len(line) // 2 + 1]) else len(line)


def _wrap_width(lines: list[str]) -> int | None:
    """The length at which sentences break off, if most do so at about the same."""
    broken = sorted(
        _columns(line)
        for line, after in pairwise(lines)
        if line and after and continues_sentence(after.lstrip()) and not ends_sentence(line)
    )
    if not broken or len(broken) < 0.1 * (len(lines) - lines.count("")):
        return None
    width = min(broken[len(broken) * 9 // 10], int(1.15 * broken[len(broken) // 2]))
    if width not in _WIDTHS or broken[len(broken) // 4] <= 0.7 * width:
        return None
    return width if _breaks_are_blind(lines, width) else None


def _breaks_are_blind(lines: list[str], width: int) -> bool:
    """Unlike verse or a chat, wrapping ignores where sentences end, or at least fills each line."""
    pairs = [(line, after) for line, after in pairwise(lines) if line and after]
    pairs = pairs[:: len(pairs) // 2000 + 1]
    within = sum(bool(_STOP_IN_LINE.search(line)) for line, _ in pairs)
    at_ends = sum(ends_sentence(line) and _columns(line) > 0.8 * width for line, _ in pairs)
    if within > 2 * at_ends + 1:
        return True
    broken = [(_columns(line), after.lstrip()) for line, after in pairs if not ends_sentence(line)]
    limit = sorted(length for length, _ in broken)[len(broken) * 19 // 20] if broken else 0
    forced = sum(length + 1 + first_word_length(after) > limit for length, after in broken)
    # The last line of a stanza is as long as the others, and that of a paragraph seldom is.
    last = [
        line
        for above, line, below in zip(lines, lines[1:], [*lines[2:], ""], strict=False)
        if above and line and not below
    ]
    stanzas = width < _NARROW and all(_columns(line) > 0.75 * width for line in last)
    return forced > 0.8 * len(broken) and not stanzas


def _unwrap_block(block: str, width: int) -> str:
    lines = block.split("\n")
    if len(lines) == 1:
        return block
    texts = [line.lstrip() for line in lines]
    if len(lines) > 3 and all(text[:1].isupper() for text in texts):
        return block  # verse
    if max(map(_columns, lines)) < 0.75 * width and not _STOP_IN_LINE.search(block):
        return block  # verse without capitals
    labelled = [bool(_LABEL.match(text)) for text in texts]
    is_chat = sum(labelled) >= max(2, len(lines) / (8 if labelled[0] else 2))
    odd = any(hint in block for hint in _HINTS)
    laid_out = [odd and bool(_COLUMNS_OR_CODE.search(text)) for text in texts]
    paragraphs = [[lines[0]]]
    for index in range(1, len(lines)):
        line, text, after = lines[index - 1], texts[index - 1], texts[index]
        deeper = len(lines[index]) - len(after) > len(line) - len(text)
        prose = text and after and not (laid_out[index - 1] or laid_out[index])
        if prose and not (is_chat and labelled[index]) and _wraps(line, text, after, deeper, width):
            paragraphs[-1].append(after)
        else:
            paragraphs.append([lines[index]])
    return "\n".join(map(join_lines, paragraphs))


def _wraps(line: str, text: str, after: str, deeper: bool, width: int) -> bool:
    length = _columns(line)
    if _NOT_PROSE.match(text) or (length > 1.5 * width and ends_sentence(text)):
        return False
    reach = length + 1 + first_word_length(after)
    if continues_sentence(after) and after[1:2] != ")" and not is_unspaced(after[0]):
        return reach > (0.6 if line == text else 0.75) * width
    finished = ends_sentence(text)
    if _NOT_PROSE.match(after) or starts_item(after, finished or text[-1] in ",;"):
        return False
    if deeper and not starts_item(text):
        return False
    return reach > (0.88 if finished else 0.8) * width
