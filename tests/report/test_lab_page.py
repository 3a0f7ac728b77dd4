"""A lab's report, from a ledger that the test chooses."""

import csv

import pytest
import yaml
from lxml import html

from ablatory.report.terminal import print_lab
from ablatory.report.writing import write_report
from ablatory.runs.lab_records import Confirmation, Lab, Model, Try

SETTINGS = {"model.ffn": "gated", "optim.lr": 0.004}
TRIES = [
    ({"model.ffn": "gated"}, "keep", -0.03, [-0.04, -0.02]),
    ({"model.norm": "<b>.py:Mine"}, "discard", None, None),
    ({"model.dropout": "0.5"}, "discard", 0.9, None),
    ({"model.positions": "rope"}, "keep", -0.05, [-0.06, -0.04]),
    ({"model.bias": "false"}, "discard", 0.002, [-0.003, 0.007]),
]


def write_lab(folder, tries, confirmed_with=()):
    model = Model(settings=SETTINGS, idle=[], tune={}, sources={}, params=1000)
    gain = {"verdict": "better", "delta": -0.07, "ci": [-0.09, -0.05]}
    lab = Lab(
        **dict.fromkeys(("asked", "data", "fingerprint"), ""),
        rules={},
        data_name="diary",
        start=model,
        champion=model,
        tries=[
            Try(number=n, name=f"t{n}", changes=keys, decision=end, reason="", delta=gap, ci=ci)
            for n, (keys, end, gap, ci) in enumerate(tries, 1)
        ],
        confirmations=[Confirmation(after_try=5, kept=kept, **gain) for kept in confirmed_with],
    )
    folder.mkdir(exist_ok=True)
    (folder / "lab.json").write_text(lab.model_dump_json())
    (folder / "champion.yaml").write_text(yaml.safe_dump(SETTINGS))
    return folder


@pytest.mark.draws
def test_the_page_shows_each_try_and_the_champion(tmp_path):
    write_report(write_lab(tmp_path, TRIES, [2]), private=True)
    page = html.fromstring((tmp_path / "report.html").read_bytes())
    rows = [[cell.text_content() for cell in row] for row in page.xpath("//tr[td]")]
    assert rows[1][:3] == ["2", "t2: model.norm=<b>.py:Mine", "discard"]
    assert rows[3][2:] == ["keep", "-0.0500", "[-0.0600, -0.0400]"]
    assert yaml.safe_load(page.get_element_by_id("champion").text) == SETTINGS
    assert "diary" not in page.text_content()
    with (tmp_path / "figures" / "progress.csv").open() as file:
        kept = [list(map(float, row[1:])) for row in csv.reader(file) if row[0] == "keep"]
    assert kept[1] == pytest.approx([4, -0.08, -0.09, -0.07])


@pytest.mark.parametrize(
    ("tries", "confirmed_with", "words"),
    [
        ([], [], "Nothing has been tried yet."),
        (TRIES[1:3], [], "0 of 2 tries were kept. The champion is still the starting model."),
        (TRIES, [1], "2 of 5 tries were kept. The champion's gain is not confirmed yet."),
        (TRIES, [1, 2], "beats the start by 0.0700 nats (95% interval 0.0500 to 0.0900)."),
    ],
)
def test_only_a_confirmed_gain_is_claimed(tmp_path, capsys, tries, confirmed_with, words):
    write_report(write_lab(tmp_path, tries, confirmed_with))
    assert words in html.fromstring((tmp_path / "report.html").read_bytes()).findtext(".//h1")
    print_lab(tmp_path)
    assert words in capsys.readouterr().out
