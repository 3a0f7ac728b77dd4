"""What goes into a paper or a notebook: the figures, the LaTeX and the study file."""

import copy
import csv
import io
import json
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pypdfium2
import pytest
import yaml
from lxml import etree, html
from PIL import Image

import ablatory
from ablatory.report.writing import write_report

PAIR = {"base": [4.0, 4.1, 4.2], "other": [3.9, 4.01, 4.1]}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def pixels(file):
    if file.suffix == ".pdf":
        image = pypdfium2.PdfDocument(file)[0].render(scale=2).to_pil()
    else:
        svg = file.suffix == ".svg"
        content = subprocess.check_output(["rsvg-convert", file]) if svg else file.read_bytes()
        image = Image.open(io.BytesIO(content))
    return np.asarray(image.convert("RGB")).astype(int)


def assert_is_a_picture(file):
    """Mostly white paper, with dark text and something in colour."""
    found = pixels(file)
    assert (found.min(axis=2) > 200).mean() > 0.7, file
    assert (found.max(axis=2) < 110).sum() > 50, file
    assert (np.ptp(found, axis=2) > 100).sum() > 50, file


@needs("rsvg-convert")
@pytest.mark.draws
def test_every_chart_is_a_picture_outside_a_browser_and_has_its_numbers(make_study):
    folder = make_study(
        [
            {"name": name, "losses": x, "trials": {1e-3: x[1], 2e-3: x[0], 4e-3: "diverged"}}
            | {"tuned_value": 2e-3}
            for name, x in PAIR.items()
        ]
    )
    run = folder / "runs" / "0-0"
    delta = write_report(folder)["variants"][0]["delta"]
    write_report(run)
    for report, count in ((folder, 6), (run, 3)):
        page = html.fromstring((report / "report.html").read_bytes())
        names = page.xpath("//figcaption/code/text()")
        assert len(names) == count
        for name in names:
            files = {file.suffix: file for file in report.glob(name)}
            assert len(files.pop(".csv").read_text().splitlines()) > 2
            assert files.keys() == {".svg", ".pdf", ".png"}
            assert b"/Type3" not in files[".pdf"].read_bytes()
            for file in files.values():
                assert_is_a_picture(file)
    for file in (folder / "differences.svg", run / "loss.svg"):
        assert_is_a_picture(file)

    def rows(name):
        return list(csv.DictReader((folder / "figures" / name).read_text().splitlines()))

    assert float(rows("differences.csv")[0]["delta"]) == delta
    *_, last = (row for row in rows("loss-by-tokens.csv") if row["series"] == "base")
    assert [float(value) for value in list(last.values())[1:]] == pytest.approx(
        [122_880, 4.1, 4.0, 4.2]
    )
    tips = etree.parse(folder / "figures" / "loss-by-tokens.svg").xpath(
        "//*[name()='title']/text()"
    )
    assert "base: 4.1 at 122,880" in tips


@needs("rsvg-convert")
def test_the_manuals_chart_is_a_picture():
    assert_is_a_picture(Path(__file__).parents[2] / "docs" / "reference-results.svg")


@pytest.mark.draws
def test_only_what_changed_is_drawn_again(make_study):
    folder = make_study(PAIR)
    figures = folder / "figures"

    def report():
        write_report(folder)
        return {file.stem: file.stat().st_ino for file in figures.glob("*.png")}

    first = report()
    (figures / "mine.png").touch()
    (figures / "overfitting.pdf").unlink()
    for file in folder.glob("runs/*/run.json"):
        file.write_text(file.read_text().replace("20480.0", "0"))  # no speed, so no time axis
    second = report()
    assert second.keys() == first.keys() - {"loss-by-time"} | {"mine"}
    assert second["differences"] == first["differences"]
    assert (figures / "overfitting.pdf").exists()


def test_a_variant_keeps_its_colour_when_the_ranks_swap(make_study):
    entries = [
        {"name": name, "size": size, "params": params, "losses": [loss, loss + 0.1 + loss / 999]}
        for size, params, losses in (("S", 1000, (4, 3.9, 3.8)), ("L", 9000, (3, 2.8, 2.9)))
        for name, loss in zip(("base", "_a", "b"), losses, strict=True)
    ]
    colours = {}
    for name, figure in write_report(make_study(entries)).figures().items():
        [legend] = figure.legends
        for text, line in zip(legend.get_texts(), legend.legend_handles, strict=True):
            colours.setdefault(text.get_text(), {})[name] = line.get_color()
    assert len(colours["_a"]) == len(colours["b"]) == 8
    assert len({*colours["_a"].values()}) == len({*colours["b"].values()}) == 1
    assert colours["_a"] != colours["b"]


@needs("pdflatex")
@pytest.mark.parametrize("main", ["results", "paper"])
def test_the_table_compiles_whatever_the_variants_are_called(make_study, main):
    names = [
        "[x] *y",
        r"a_b & 5% #1 {$^~\ ",
        r"\input{x} <|>",
        'β Größe "日本" 🙂\x00',
        "long " * 30,
    ]
    entries = [
        {"name": name, "data": "R&D_" + data, "losses": [4 - n / 10, 4.1 - n / 9.9]}
        for data in "ab"
        for n, name in enumerate(names)
    ]
    entries[2]["losses"] = ["diverged", None]
    folder = make_study(entries)
    write_report(folder)
    (folder / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\input{methods}\input{results}The end.\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", main]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "in paragraph" not in done.stdout or main == "paper"  # no table is wider than the page
    pages = pypdfium2.PdfDocument(folder / f"{main}.pdf")
    text = "".join(page.get_textpage().get_text_range() for page in pages)
    assert "[x] *y" in text and "0.1005" in text and "1 diverged" in text
    assert ("The end." in text and "80,000" in text) == (main == "paper")


def test_the_study_file_repeats_the_study(small_dataset, tmp_path):
    source = tmp_path / "mine.yaml"
    code = Path(shutil.copy(Path(__file__).parents[2] / "examples" / "my_ffn.py", tmp_path))
    source.write_text("base: debug\nvariants: {plain: {}, mine: {model.ffn: my_ffn.py:MyFFN}}\n")
    changes = ["seeds=2", "tune=none", "match=none", "train.steps=8", "system.device=cpu"]
    first = ablatory.study(source, data=small_dataset, out=tmp_path / "a", overrides=changes)
    source.unlink()
    code.unlink()
    written = tmp_path / "a" / "study.yaml"
    page = html.fromstring((tmp_path / "a" / "report.html").read_bytes())
    assert page.get_element_by_id("study-file").text == written.read_text()
    again = ablatory.study(written, data=small_dataset, out=tmp_path / "b")

    def outcome(results):
        return [(each["name"], each["steps"], each["val_loss"]) for each in results["variants"]]

    assert outcome(again) == outcome(first)


def test_the_demos_study_has_curves(small_dataset, tmp_path):
    changes = ["seeds=1", "tune=none", "train.steps=16", "train.batch=2", "system.device=cpu"]
    result = ablatory.study("ffn-quick", data=small_dataset, out=tmp_path, overrides=changes)
    figures = result.figures()
    for name in ("loss-by-tokens", "loss-by-time"):
        curves = [line.get_ydata() for line in figures[name].axes[0].lines]
        assert len(curves) == len(result["variants"])
        assert all(len(losses) >= 8 and losses[-1] < losses[0] for losses in curves)


def test_a_result_is_a_dictionary_that_a_notebook_can_show(make_study):
    folder = make_study(PAIR)
    result, stored = write_report(folder), json.loads((folder / "results.json").read_text())
    copies = [copy.deepcopy(result), pickle.loads(pickle.dumps(result))]
    copies += [yaml.safe_load(dump(result)) for dump in (yaml.dump, yaml.safe_dump, json.dumps)]
    assert isinstance(result, dict) and all(each == stored for each in [result, *copies])
    assert result["answer"] in html.fromstring(result._repr_html_()).get("srcdoc")
    assert result.frame().set_index("name").val_loss["base"] == pytest.approx(4.1)
    final = result.curves().query("step == 60 and name == 'other'")
    assert final.val_loss.tolist() == pytest.approx(PAIR["other"])
    assert final.seed.tolist() == [0, 1, 2]
    assert result.figures()["differences"]._repr_png_()[0].startswith(b"\x89PNG")
