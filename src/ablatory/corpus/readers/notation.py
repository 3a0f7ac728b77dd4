"""Exponents, indexes and fractions as one line of text, so that 10⁶ does not turn into 106."""

import re

_SIGNS = "0123456789+-−–=()"
_ABOVE = dict(zip(_SIGNS, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾", strict=True))
_BELOW = dict(zip(_SIGNS, "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₌₍₎", strict=True))
_ABBREVIATION = re.compile(r"[^\W\d_]{2,}|[adeorst]|\W*|\[.*\]")  # 1st, Mme, XIXe, ®, [1]
_FRACTION = "\u2064"  # the invisible plus of a mixed number, until `finished` has seen it
_MIXED_NUMBER = re.compile(rf"(?<=\d){_FRACTION}")


def raised(text: str, formula: bool = False) -> str:
    if not formula and _ABBREVIATION.fullmatch(text.strip()) and text.strip() not in _ABOVE:
        return text
    return _shifted(text, _ABOVE, "^")


def lowered(text: str) -> str:
    return _shifted(text, _BELOW, "_")


def _shifted(text: str, forms: dict[str, str], sign: str) -> str:
    core = text.strip()
    exists = all(character in forms for character in core)
    return text.replace(
        core, "".join(map(forms.__getitem__, core)) if exists else sign + grouped(core)
    )


def grouped(text: str) -> str:
    text = text.strip()
    return text if text.isdecimal() or text.isalpha() or len(text) == 1 else f"({text})"


def fraction(numerator: str, denominator: str) -> str:
    return f"{_FRACTION}{grouped(numerator)}/{grouped(denominator)}"


def root(radicand: str, degree: str = "") -> str:
    return f"{raised(degree, formula=True)}√{grouped(radicand)}"


def finished(text: str) -> str:
    """One and a half is "1 1/2", and not "11/2"."""
    return _MIXED_NUMBER.sub(" ", text).replace(_FRACTION, "") if _FRACTION in text else text
