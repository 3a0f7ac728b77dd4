"""Reports are made to be shared, so they name files without the folders that hold them."""

import re
import shlex
from typing import Any

_FOLDERS_OF_ABSOLUTE_PATH = re.compile(
    r"(?:^|(?<=[\s=]))(?:[A-Za-z]:|~\w*)?[\\/]+(?:[^\s\\/=][^\\/=]*[\\/]+)+"
)


def without_folders(value: Any) -> Any:
    """Shorten every absolute path in a string, list or dictionary to its last part."""
    if isinstance(value, str):
        return _FOLDERS_OF_ABSOLUTE_PATH.sub("", value.rstrip("/") or value)
    if isinstance(value, dict):
        return {without_folders(key): without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_folders(item) for item in value]
    return value


def command_without_folders(command: str) -> str:
    """Word by word, since a quoted path may hold spaces."""
    try:
        return shlex.join(without_folders(shlex.split(command)))
    except ValueError:  # edited by hand, and a quote is left open
        return str(without_folders(command.replace("'", " ").replace('"', " ")))
