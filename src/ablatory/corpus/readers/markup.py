"""HTML and XHTML bytes as a tree that holds what a reader sees, with formulas as text."""

import codecs
import html
import re

import lxml.html
from lxml import etree
from lxml.html import HtmlElement

from ablatory.corpus.readers import notation
from ablatory.corpus.readers.base import MAX_NESTING, Reading, UnreadableError
from ablatory.corpus.readers.text import detect_encoding, require_text

_DECLARATION = re.compile(
    rb"(?i)<(?:\?xml[^<>]{0,99}encoding|meta[^<>]{0,200}charset)\s*=[\s\"']*(?:x-)?([\w-]+)"
)
# Pages name these encodings and use the larger ones, so browsers read them as the larger ones.
_MEANT = {
    **dict.fromkeys(["ascii", "iso8859-1"], "cp1252"),
    **dict.fromkeys(["gb2312", "gbk"], "gb18030"),
    "iso8859-9": "cp1254",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "big5": "cp950",
}
# What XHTML allows and an HTML parser misreads.
_SELF_CLOSED = re.compile(r"<(?!(?:br|hr|img|meta|link)\b)([a-z]\w*+)(\s[^<>]*)?/>", re.IGNORECASE)
_PREFIX = re.compile(r"xmlns:(\w+)=.http://www\.w3\.org/(?:1999/xhtml|1998/Math|2000/svg)")
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|(?=</s(?:cript|tyle))|\Z)", re.DOTALL)

_MARKS = re.compile(r"pagenum|pageno|page-?break|noteref|fnanchor|headerlink|editsection")
_SHIFTED = re.compile(r"vertical-align\s*:\s*(sup|sub)")
_INLINE = ("a", "span", "sup", "small")
_FORMULAS = {
    "mfrac": notation.fraction,
    "msqrt": lambda *parts: notation.root("".join(parts)),
    "mroot": notation.root,
    "msup": lambda base, power: base + notation.raised(power, formula=True),
    "msub": lambda base, index: base + notation.lowered(index),
    "msubsup": lambda base, index, power: (
        base + notation.lowered(index) + notation.raised(power, formula=True)
    ),
    "mtr": lambda *cells: ", ".join(cells),
    "mtable": lambda *rows: "; ".join(rows),
    "mfenced": lambda *parts: f"({', '.join(parts)})",
    "semantics": lambda shown, *_: shown,
}
_FORMULAS["munderover"] = _FORMULAS["msubsup"]


def parse(data: bytes, reading: Reading, encoding: str | None = None) -> tuple[HtmlElement, str]:
    """The tree, and the encoding in which it was read."""
    encoding = encoding or detect_encoding(data, _declared_encoding(data))
    require_text(data[: 2**14], encoding)
    markup = data.decode(encoding, "replace").removeprefix("\ufeff")  # as a browser does
    if markup.count("\ufffd") > max(len(markup) // 100, 8):
        raise UnreadableError(f"not valid {encoding}. Give its encoding with --encoding.")
    # The HTML parser knows no DTDs, so it has no entities to fetch or to expand.
    parser = lxml.html.HTMLParser(
        encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True
    )
    tree = etree.fromstring(_as_html(markup).encode() or b" ", parser)
    if any("depth" in error.message for error in parser.error_log.filter_from_fatals()):
        raise UnreadableError(
            f"its markup is nested deeper than the limit of {MAX_NESTING:,}. Save it as text."
        )
    tree = lxml.html.Element("html") if tree is None else tree
    _flatten_inline(tree, reading.options.clean)
    return tree, encoding


def _declared_encoding(data: bytes) -> str | None:
    """A page that says UTF-8 and is not has told nothing."""
    label = found[1].decode() if (found := _DECLARATION.search(data)) else "utf-8"
    try:
        "".encode(label := label.lower().replace("windows-", "cp").replace("8-i", "8"))
    except (LookupError, ValueError):
        return None
    name = codecs.lookup(label).name
    return None if name.startswith("utf") else _MEANT.get(name, name)


def _as_html(markup: str) -> str:
    for prefix in set(_PREFIX.findall(markup, 0, 2**14)):
        markup = markup.replace(f"<{prefix}:", "<").replace(f"</{prefix}:", "</")
    if "xhtml" in markup[:2048] or markup.startswith("<?xml"):
        markup = _CDATA.sub(lambda section: html.escape(section[1], quote=False), markup)
    # A browser reads on after these, and libxml2 stops.
    markup = re.sub(r"(?i)</(?:body|html)\s*>", "", markup)
    return _SELF_CLOSED.sub(r"<\1\2></\1>", markup)


def _flatten_inline(tree: HtmlElement, clean: bool) -> None:
    """Take out page numbers and footnote marks, and write exponents and formulas as text."""
    for element in reversed(list(tree.iter(*_INLINE, "sub", "math"))):  # inner ones first
        tag = element.tag
        if attributes := element.attrib:
            if style := _SHIFTED.search(attributes.get("style", "")):
                tag = style[1]
            names = " ".join(attributes.get(key, "") for key in ("class", "epub:type", "role"))
            if clean and (_is_note_mark(element) or _MARKS.search(names.lower())):
                _replace(element, "")
                continue
        if tag == "math":
            _replace(element, _formula(element))
        elif tag in ("sup", "sub") and len(text := element.text_content()) < 30:
            _replace(element, notation.raised(text) if tag == "sup" else notation.lowered(text))


def _is_note_mark(element: HtmlElement) -> bool:
    """A link within the document, all of which is raised."""
    if "#" not in element.get("href", ""):
        return False
    return bool(
        element.getparent().tag == "sup" or element.findtext("sup") == element.text_content()
    )


def _replace(element: HtmlElement, text: str) -> None:
    element.clear(keep_tail=True)
    element.text = "".join(filter(lambda character: character >= " ", text))
    element.tag = "sup" if element.getparent().tag == "a" and text else "span"


def _formula(element: HtmlElement) -> str:
    parts = [_formula(child) for child in element if not child.tag.startswith("annotation")]
    try:
        return str(_FORMULAS[element.tag](*parts))  # type: ignore[operator]
    except (KeyError, TypeError):  # a plain row, or one with the wrong number of parts
        return (element.text or "").strip() + "".join(parts)
