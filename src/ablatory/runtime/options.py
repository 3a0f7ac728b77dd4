"""Checks of the options that generation and scoring share."""

import math
from numbers import Integral

from ablatory.errors import InputError
from ablatory.runtime.devices import find_device

DTYPES = ("float32", "bfloat16", "float16")
NOT_A_NUMBER = (
    "The model's output is not a number. Its weights may be damaged, or overflow in this "
    "precision: try --dtype float32, or another checkpoint."
)


def require_count(option: str, value: object, least: int = 1, most: float = math.inf) -> None:
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        limits = f"of {least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{option} must be a whole number {limits}, not {value}.")


def require_placement(device: str, dtype: str) -> None:
    if dtype not in DTYPES:
        raise InputError(f"--dtype is one of {', '.join(DTYPES)}, not {dtype}.")
    find_device(str(device))
