"""Which fields of a record are its text, and how several fields or a chat become one text."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from ablatory.corpus.readers.base import TEXT_FIELDS, Reading, UnreadableError

# Where records have no "text", these are read, in this order.
_ASKING = ("system", "instruction", "context", "prompt", "question", "input")
_ANSWERING = ("response", "completion", "answer", "output")
_CHATS = ("messages", "conversations", "conversation")
_SPEAKERS = ("role", "from", "speaker")
_SPEECH = ("content", "value", "text", "parts")


def texts_of(records: Iterable[Any], reading: Reading) -> Iterator[str]:
    wanted, names, used = reading.options.text_fields, dict[str, None](), set[str]()
    found = False
    for record in records:
        if isinstance(record, dict):
            fields = text_fields(tuple(record), wanted, partly=True)
            used.update(fields)
            if len(names) < 100:
                names.update(dict.fromkeys(record))
            values = [record[name] for name in fields]
        else:
            values = [record]
        # A number may be an answer, but is no text by itself.
        if len(values) == 1 and isinstance(values[0], str):
            text = values[0]
        elif not any(map(str.isalpha, text := _text(values))):
            reading.removed["records without text"] += 1
            continue
        found = True
        yield text
    misspelt = len(wanted) > 1 and not text_fields(tuple(used), wanted)
    if misspelt or (not found and reading.removed["records without text"]):
        raise no_field(wanted, names)


@lru_cache(256)
def text_fields(
    names: tuple[str, ...], wanted: tuple[str, ...], partly: bool = False
) -> tuple[str, ...]:
    """The fields to read, as the file spells them: " Main Text" is "main_text"."""
    spelt = {_plain(name): name for name in reversed(names)} | {name: name for name in names}

    def present(keys: Iterable[str]) -> tuple[str, ...]:
        found = (spelt.get(key) or spelt.get(_plain(key)) for key in keys)
        return tuple(filter(None, found))

    if fields := present(wanted):
        return fields if partly or len(fields) == len(wanted) else ()
    if wanted != TEXT_FIELDS:
        return ()
    if chat := present(_CHATS):
        return *present(["system"]), chat[0]
    asking, answering = present(_ASKING), present(_ANSWERING)
    return asking + answering if asking and answering else ()


def _plain(name: str) -> str:
    return "_".join(name.casefold().split())


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and "content" in value


def _text(value: Any) -> str:
    """Lists give a line per item, and messages are written as "speaker: words"."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(_text, value)))
    if isinstance(value, dict):
        speaker = next(filter(None, map(value.get, _SPEAKERS)), None)
        words = _text(next(filter(None, map(value.get, _SPEECH)), None))
        return f"{speaker}: {words}" if words and isinstance(speaker, str) else words
    if isinstance(value, bytes):
        return value.decode()
    return "" if value is None else str(value)


def no_field(wanted: tuple[str, ...], names: Iterable[str]) -> UnreadableError:
    names = tuple(names)
    lacking = [name for name in wanted if not text_fields(names, (name,))] or wanted
    found = ", ".join(name.strip()[:40] for name in islice(names, 12)) or "none"
    return UnreadableError(
        f"no text in a field named {lacking[0]!r} (its fields: {found}). "
        "Name the right one with --text-field, once for each field to read."
    )
