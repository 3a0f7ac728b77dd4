"""`results.tex` and `methods.tex`, in ASCII, so that any TeX compiles them."""

import re
import unicodedata

from ablatory.analysis import wording
from ablatory.analysis.results import Group, Results, Variant
from ablatory.report import tables

_SYMBOLS = {
    **{symbol: f"\\{symbol}" for symbol in "#$%&_{}"},
    **{symbol: f"${symbol}$" for symbol in "<>|"},
    **{"\\": r"$\backslash$", "~": r"$\sim$", "^": r"\^{}", '"': "''", "`": "{`}"},
    **{"×": r"$\times$", "±": r"$\pm$", "−": "$-$", "–": "--", "—": "---", "’": "'", "‘": "{`}"},
    **{"“": "``", "”": "''", "ß": r"\ss{}", "ø": r"\o{}", "ł": r"\l{}", "²": "$^2$", "µ": r"$\mu$"},
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_LONG_CELL = 16
_FLOATS_AT_ONCE = 16

# No class has been loaded if \section is undefined, and then the file is a document of its own.
_START = r"""% Compile this file, or \input it into a paper that has \usepackage{booktabs}.
\ifdefined\section\def\ablatoryend{}\else
  \documentclass{article}\usepackage{booktabs}\def\ablatoryend{\end{document}}\begin{document}
\fi"""


def escaped(text: str) -> str:
    """A character that plain LaTeX lacks is written as its code point."""
    parts = []
    for character in unicodedata.normalize("NFC", tables.one_line(text)):
        base, *marks = list(unicodedata.normalize("NFD", character))
        if character in _SYMBOLS or character.isascii():
            parts.append(_SYMBOLS.get(character, character))
        elif base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
            parts.append(f"\\{_ACCENTS[marks[0]]}{{{base}}}")
        else:
            parts.append(rf"[U+{ord(character):04X}]\allowbreak{{}}")
    return "".join(parts)


def _cell(text: str, numeric: bool) -> str:
    if numeric:
        return escaped(text).replace("-0", "$-$0") if text != wording.MISSING else "--"
    if len(escaped(text)) <= _LONG_CELL:
        return "{" + escaped(text) + "}"  # a row that starts with [ or * would join the last \\
    broken = r"\allowbreak{}".join(map(escaped, re.split(r"(?<=[^\s-]{14})(?=\S)", text)))
    return rf"\parbox[t]{{0.21\linewidth}}{{\raggedright {broken}\strut}}"


def _table(number: int, group: Group, variants: list[Variant]) -> str:
    table = tables.ranking(group, variants, notes=False)
    rows = [" & ".join(map(_cell, row, table.numeric)) + r" \\" for row in table.rows]
    caption = f"Held-out loss on {wording.title(group)}. {table.key}"
    return "\n".join(
        [
            r"\begin{table}[htbp]\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{escaped(caption)}}}\label{{tab:results-{number}}}\smallskip",
            rf"\begin{{tabular}}{{{''.join('lr'[numeric] for numeric in table.numeric)}}}\toprule",
            " & ".join(map(escaped, table.header)) + r" \\ \midrule",
            *rows,
            r"\bottomrule\end{tabular}",
            r"\end{table}" + r"\clearpage" * (number % _FLOATS_AT_ONCE == 0),
        ]
    )


def to_latex(results: Results) -> str:
    floats = (_table(n, *setting) for n, setting in enumerate(results.by_group(), 1))
    return "\n\n".join([_START, *floats, "\\ablatoryend\n"])
