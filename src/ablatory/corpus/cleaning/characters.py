"""Line ends, mojibake, ligatures, and characters that are not text."""

import re
import unicodedata
from collections import Counter

BROKEN = "control and broken characters"
GARBLED = "lines of mojibake (repaired)"

_REPLACEMENTS = {
    **{chr(point): unicodedata.normalize("NFKC", chr(point)) for point in range(0xFB00, 0xFB07)},
    **dict.fromkeys("\r\v\f\x85\u2028\u2029", "\n"),
    # Private-use codes on which the common fonts agree.
    **dict.fromkeys("\uf0b7\uf0a7\uf0d8\uf076\uf0fc", "•"),
    "\uf001": "fi",
    "\uf002": "fl",
    # Hints to a typesetter, which are no sign of damage.
    **dict.fromkeys("\xad\u200b\u2060\ufeff", ""),
}
_NOT_TEXT = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u200b\u2028-\u202e\u2060\u2066-\u2069\ud800-\uf8ff"
    "\ufb00-\ufb06\ufdd0-\ufdef\ufeff\ufff9-\uffff\U000f0000-\U0010ffff]"
)
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_SOFT_BREAK = re.compile(r"\xad\n *(?=\w)")
# The first byte of a UTF-8 character and a following one, both read as Windows-1252.
_MAYBE_MOJIBAKE = re.compile(
    "[Â-ß][\x80-\xbf{0}]|[à-ô][\x80-\xbf{0}]{{2}}".format("€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ")
)
_PLAIN_ASCII = bytes([9, 10, *range(32, 127)])


def unusual_characters(text: str) -> str:
    """Nearly all text is plain ASCII. Searching only the rest is many times faster."""
    rest = text.encode(errors="surrogatepass").translate(None, _PLAIN_ASCII)
    return rest.decode(errors="surrogatepass")


def repair_characters(text: str, removed: Counter[str]) -> str:
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
    if not (rest := unusual_characters(text)):
        return text
    if _MAYBE_MOJIBAKE.search(rest) and _MAYBE_MOJIBAKE.search(text):
        text = rest = "\n".join([_ungarble(line, removed) for line in text.split("\n")])
    if _NOT_TEXT.search(rest):

        def replacement(match: re.Match[str]) -> str:
            removed[BROKEN] += match[0] not in _REPLACEMENTS
            return _REPLACEMENTS.get(match[0], "")

        text = _NOT_TEXT.sub(replacement, _COLOUR_CODE.sub("", _SOFT_BREAK.sub("", text)))
    return unicodedata.normalize("NFC", text)


def _ungarble(line: str, removed: Counter[str]) -> str:
    if not _MAYBE_MOJIBAKE.search(line):
        return line
    from ftfy import fix_encoding

    fixed = fix_encoding(line)
    removed[GARBLED] += fixed != line
    return fixed
