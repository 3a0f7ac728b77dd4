import base64
import textwrap
import time
import unicodedata
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ablatory.corpus.cleaning import clean_text
from ablatory.corpus.cleaning.hyphens import BREAK, resolve_hyphens
from ablatory.corpus.cleaning.prose import join_lines

PROSE = (
    "The market opened late that morning, and the traders who had waited in the rain since dawn "
    "were in no mood to bargain with anyone. By noon the price of wool had fallen twice, and "
    "nobody in the hall could say where it would stop, or who would be left to buy when it did."
)
AWKWARD = [
    *"\n\r\t -.…\xa0\xad\x00\x1b\ufb01\ue000\ufffe\u0301e中",
    *["\n\n", "\r\n", "Ã©", "â€™", "...... 12\n", "```", "- ", "1. ", "Word", "-\n"],
    *["*** START OF THE PROJECT GUTENBERG EBOOK X ***", "End of Project Gutenberg", "Produced by"],
    textwrap.fill(PROSE, 60),
]
texts = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=8), max_size=30).map("".join)
styles = st.sampled_from(["wrapped", "flowing", "record", "verbatim"])


def clean(text, style="wrapped"):
    return clean_text(text, style, Counter())


@settings(max_examples=300)
@given(texts, styles)
def test_cleaning_is_idempotent_and_leaves_only_text(text, style):
    cleaned = clean(text, style)
    assert clean(cleaned, style) == cleaned
    assert not {unicodedata.category(c) for c in set(cleaned) - set("\n\t")} & {"Cc", "Co", "Cs"}


@given(st.integers(45, 100))
def test_hard_wrapped_paragraphs_are_rejoined(width):
    assert clean("\n\n".join([textwrap.fill(PROSE, width)] * 3)) == "\n\n".join([PROSE] * 3) + "\n"


@pytest.mark.parametrize(
    "lines",
    [
        "  The curfew tolls the knell of parting day,\n  The lowing herd wind slowly o'er the lea,",
        "- wool, which fell twice before noon and was not expected to rise\n- tin\n- salt",
        "| good | the price that it fetched in the morning session of the day |\n| tin | 3 |",
        "```\nthe_total = sum of all the prices that were paid in the long morning\nprint it\n```",
    ],
)
def test_verse_lists_tables_and_code_keep_their_lines(lines):
    wrapped = textwrap.fill(PROSE, 70)
    assert clean(f"{wrapped}\n\n{lines}\n\n{wrapped}") == f"{PROSE}\n\n{lines}\n\n{PROSE}\n"


def test_wrapped_chinese_is_rejoined_without_spaces():
    text = "学而时习之不亦说乎有朋自远方来不亦乐乎人不知而不愠不亦君子乎" * 4 + "。"
    assert clean("\n".join(textwrap.wrap(text, 32))) == text + "\n"
    assert (
        join_lines(["the word 市场", "means 市场", "在 Python", "里"])
        == "the word 市场 means 市场在 Python里"
    )


@pytest.mark.parametrize(
    ("dirty", "expected"),
    [
        ("o\ufb03ce \ufb02oor\x00 \ue123plan", "office floor plan"),
        ("Itâ€™s a cafÃ©", "It’s a café"),
        ("»Er weiß«, sagte Jörg. „Gruß“", "»Er weiß«, sagte Jörg. „Gruß“"),
        ("cafe\u0301 co\xadoperate", "café cooperate"),
        ("Money . . . . . . . . 12", "Money 12"),
        ("I wonder. . . . Well", "I wonder. . . . Well"),
        ("x² ½ Ａ 👩\u200d💻", "x² ½ Ａ 👩\u200d💻"),
    ],
)
def test_characters(dirty, expected):
    assert clean(dirty) == expected + "\n"


def test_code_keeps_its_whitespace():
    code = "def f():\n\tif x:  \n\n\n\n        return '........ 1'\n"
    assert clean(code.replace("\n", "\r\n"), "verbatim") == code


@pytest.mark.parametrize(
    ("broken", "elsewhere", "expected"),
    [
        ("adip|iscing", "", "adipiscing"),
        ("drawing|room", "the drawing-room", "drawing-room"),
        ("to|day", "today to day", "today"),
        ("Anglo|Saxon", "", "Anglo-Saxon"),
        ("Waren|und", "", "Waren- und"),
        ("COVID|19", "", "COVID-19"),
        ("Bundes|gesetz", "Bundes Gesetz", "Bundesgesetz"),
    ],
)
def test_hyphens_follow_the_documents_own_spelling(broken, elsewhere, expected):
    text = f"{broken} {elsewhere} mar|ket market".replace("|", BREAK)
    assert resolve_hyphens(text) == f"{expected} {elsewhere} market market"


def test_gutenberg_matter_goes_from_each_of_two_books_in_one_file():
    book = (
        "The Project Gutenberg EBook of {0}\n\n*** START OF THIS PROJECT GUTENBERG EBOOK\n{0} ***\n"
        "\nProduced by A. Volunteer\n\n{0} itself.\n\nEnd of the Project Gutenberg EBook of {0}\n\n"
        "*** END OF THIS PROJECT GUTENBERG EBOOK {0} ***\n\nThe licence.\n"
    )
    assert clean(book.format("One") + book.format("Two")) == "One itself.\n\nTwo itself.\n"


def test_a_text_about_project_gutenberg_is_left_alone():
    text = "Project Gutenberg began in 1971.\n\nProduced by volunteers, it grew.\n"
    assert clean(text) == text
    script = 'import re\nstart = "*** START OF THE PROJECT GUTENBERG EBOOK"\nprint(start)\n'
    assert clean(script, "verbatim") == script


@pytest.mark.parametrize("unit", [".", ". ", " ", "a-", "*** START OF THE PROJECT GUTENBERG ", "Ã"])
def test_no_repeated_pattern_takes_quadratic_time(unit):
    start = time.process_time()
    clean("..... " + unit * (300_000 // len(unit)) + " a very long end of the line")
    assert time.process_time() - start < 3


VERSE = (
    "the wool came down in carts before the light\nand no one in the hall would name a price\n"
    "we stood about the doorway half the night\nand watched the gutters filling up with ice."
)
CHAT = "\n".join(
    f"{start}the wool is in. we could sell {'some ' * (n % 3)}of it at noon if you like"
    for n, start in enumerate(["ann: ", "bo: ", "[09:14] ", "1/2/21, 9:15 - Bo: ", "<ann> "] * 2)
)
FRONT_MATTER = (
    "---\ntitle: How the price of wool fell twice in a single day in the autumn\n"
    "summary: >\n  what the traders did about it\n---"
)


@pytest.mark.parametrize("lines", [VERSE, CHAT, FRONT_MATTER])
def test_line_breaks_that_are_meant_stay_alone_and_among_wrapped_prose(lines):
    assert clean(f"{lines}\n\n{lines}") == f"{lines}\n\n{lines}\n"
    wrapped = "\n\n".join([textwrap.fill(PROSE, 70)] * 8)
    assert clean(f"{lines}\n\n{wrapped}") == "\n\n".join([lines, *[PROSE] * 8]) + "\n"


PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256))).decode()


@pytest.mark.parametrize(
    ("dirty", "expected"),
    [
        ("Tin . . . . . . 12, 15 Wool.......... see Sheep", "Tin 12, 15 Wool see Sheep"),
        ("Prices ....12", "Prices 12"),
        ("Tax........£2,595: 7 in all", "Tax £2,595: 7 in all"),
        ("It ended.... 1914 came......他走了", "It ended.... 1914 came......他走了"),
        (f"See ![a chart](data:image/png;base64,{PICTURE}) here", "See  here"),
        (f'<img src="data:image/png;base64,{PICTURE}">', '<img src="">'),
        (f"Attached:\n{textwrap.fill(PICTURE, 76)}\n\nYours", "Attached:\n\nYours"),
        ("ACGT" * 100, "ACGT" * 100),
    ],
)
def test_dot_leaders_and_base64_go(dirty, expected):
    assert clean(dirty, "flowing") == expected + "\n"
