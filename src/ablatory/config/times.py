"""A length of time, as a person types it."""

import re

from ablatory.errors import InputError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*(s|m|h|d)(?:ec|econd|in|inute|r|our|ay)?s?\s*"


def parse_budget(text: str) -> float:
    text = text.strip().lower()
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    if not re.fullmatch(f"(?:{_PART})+", text) or not seconds:
        raise InputError(f"--budget {text} is not a time. Give one such as 90s, 20m or 1h30m.")
    return seconds
