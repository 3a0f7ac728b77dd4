"""What the ends of two lines say about whether they belong together."""

import re
from itertools import pairwise

from ablatory.corpus.cleaning.hyphens import BREAK

# A few dots may also be a pause, unless a number or a short last word follows.
DOT_LEADER = re.compile(
    r"(?<![ .·…])(?:(?: ?[.·]){8,}+ *+"
    r"|(?:(?: ?\.){5,}+|(?: ?…){3,}+) *+(?=\W?\d|[!-~]{1,12}$)"
    r"| (?:\. ?){4} *+(?=\d))"
)
_CLOSERS = "\"'”’“»«›‹)]」』）_*"
_BULLET = re.compile(r"[•◦▪■□●○‣⁃∙▸►➢✓\ue000-\uf8ff⁰¹²³⁴-⁹]|[-*+] ")
_NUMBERED = re.compile(r"(?:\(?(?:\d{1,3}[a-z]?|[a-z]|[ivx]{1,5})\)|\d{1,3}[a-z]?\.|\[\d{1,3}\]) ")


def may_have_dot_leader(text: str) -> bool:
    return "...." in text or ". . . ." in text or "…" in text or "·" in text


def has_dot_leader(line: str) -> bool:
    return may_have_dot_leader(line) and DOT_LEADER.search(line) is not None


def is_unspaced(character: str) -> bool:
    """Whether it belongs to a script that puts no spaces between words."""
    return character >= "\u0e00" and (
        "\u3000" <= character <= "\u9fff"
        or "\uff00" <= character <= "\uffef"
        or character < "\u0f00"
    )


def ends_sentence(line: str) -> bool:
    return line.rstrip(_CLOSERS).endswith(
        (".", "!", "?", ":", "…", "。", "！", "？", "：", "।", "؟")
    )


def continues_sentence(line: str) -> bool:
    """Whether it starts with a letter that is not a capital, in any script."""
    first = line[:1]
    return first.isalpha() and not first.isupper()


def starts_item(line: str, after_clause: bool = True) -> bool:
    """A number counts only `after_clause`, since a sentence may wrap before "(2)" or "14."."""
    return bool(_BULLET.match(line) or (after_clause and _NUMBERED.match(line)))


def first_word_length(line: str) -> int:
    if is_unspaced(line[:1]):
        return 2
    space = line.find(" ")
    return len(line) if space < 0 else space


def join_lines(lines: list[str]) -> str:
    """Make one line of several, leaving a BREAK for each hyphen that ended one."""
    pieces = []
    for line, after in pairwise(lines):
        end = line[-1:]
        if "a" <= end <= "z" and after < "\u0e00":  # by far the most common
            pieces.append(line + " ")
        elif end in ("-", "‐") and line[-2:-1].isalnum():
            pieces.append(line[:-1] + BREAK)
        else:
            pieces.append(line if _closes_up(line, after) else line + " ")
    return "".join(pieces + lines[-1:])


def _closes_up(line: str, after: str) -> bool:
    end = line[-1:]
    # One Chinese word in an English line keeps its spaces, and the reverse has none.
    if end in (BREAK, "\xad") or sum(map(is_unspaced, (end, after[:1], line[:1]))) > 1:
        return True
    if end in ("—", "–", "/"):
        return line[-2:-1] != " "
    word = line.rpartition(" ")[2] if end in "._" else ""
    return ("://" in word or "@" in word) and continues_sentence(after)
