"""The page as headless Chromium lays it out: on a desktop and a phone, light and dark."""

import json
import os
import shutil
import subprocess

import pypdfium2
import pytest
from lxml import html

from ablatory.report.writing import write_report

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
]
pytestmark = [
    pytest.mark.draws,
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed"),
]

# A frame gives a page its width, and passes on its own colour scheme as the reader's preference.
MEASURE = """
<pre id="measurements"></pre>
<script>
function measure(frame) {
  const page = frame.contentDocument, view = frame.contentWindow;
  page.querySelectorAll("details").forEach(details => details.open = true);
  const charts = [...page.querySelectorAll(".chart svg")].filter(chart => chart.clientWidth);
  const clipped = [], overlapping = [], sizes = [];
  for (const chart of charts) {
    const box = chart.getBoundingClientRect();
    const labels = [...chart.querySelectorAll("text")]
      .map(text => [text.textContent, text.getBoundingClientRect()]);
    sizes.push(8.5 * chart.clientWidth / chart.viewBox.baseVal.width);
    labels.forEach(([text, a], index) => {
      if (a.left < box.left - 2 || a.right > box.right + 2) clipped.push(text);
      for (const [other, b] of labels.slice(0, index))
        if (a.left < b.right && b.left < a.right && a.top + 3 < b.bottom && b.top + 3 < a.bottom)
          overlapping.push([text, other]);
    });
  }
  return {
    scheme: frame.style.colorScheme, charts: charts.length, clipped, overlapping,
    smallestText: Math.min(...sizes),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    background: view.getComputedStyle(page.body).backgroundColor,
    ink: view.getComputedStyle(charts[0].querySelector("text")).fill,
    active: page.querySelectorAll("script, link, [src], [href]:not([href^='#'])").length,
  };
}
onload = () => measurements.textContent =
  JSON.stringify([...document.querySelectorAll("iframe")].map(measure));
</script>
"""


def chromium(page, scratch, *options):
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [CHROMIUM, *FLAGS, *as_root, f"--user-data-dir={scratch / 'profile'}", *options]
    return subprocess.check_output(
        [*command, page.as_uri()], stderr=subprocess.DEVNULL, timeout=120
    )


def brightness(colour):
    return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) / 3 / 255


def entries(names, **shared):
    return [
        {
            "name": name,
            "losses": [4 + 0.003 * index * (1 + 0.2 * seed) for seed in range(3)],
            "trials": {1e-3: 4.2, 2e-3: 4.1, 4e-3: 4.15},
        }
        | shared
        for index, name in enumerate(names)
    ]


@pytest.mark.slow
def test_pages_are_readable_at_every_width_and_in_both_schemes(make_study, make_run, tmp_path):
    hostile = "</pre></svg><img src=x onerror=alert(1)>"
    crowd = entries([hostile, "W" * 200, "a long name " * 20, *(f"variant-{n}" for n in range(27))])
    crowd[3]["losses"][0], crowd[4]["losses"] = "diverged", [None] * 3
    sizes = [
        entry
        for data in ("prose", "code", "a dataset with a long name", "poems", "law")
        for n in (1, 16)
        for entry in entries(["a", "b", "W" * 40], data=data, size=f"{n}M", params=n * 10**6)
    ]
    run = make_run(sample={"prompt": "", "text": hostile + "x" * 999})
    frames = ""
    for folder in (make_study(entries("ab")), make_study(crowd), make_study(sizes), run):
        write_report(folder)
        for width, scheme in ((1100, "light"), (375, "dark")):
            style = f"width: {width}px; color-scheme: {scheme}"
            frames += f'<iframe src="{(folder / "report.html").as_uri()}" style="{style}"></iframe>'
    (tmp_path / "frames.html").write_text(frames + MEASURE)

    shown = chromium(tmp_path / "frames.html", tmp_path, "--dump-dom")
    pages = json.loads(html.fromstring(shown).get_element_by_id("measurements").text)

    assert len(pages) == 8
    for page in pages:
        assert page["charts"] >= 3
        assert (page["clipped"], page["overlapping"]) == ([], [])
        assert (page["overflow"], page["active"]) == (0, 0)
        assert page["smallestText"] >= 9
        assert (brightness(page["background"]) < 0.5) == (page["scheme"] == "dark")
        assert abs(brightness(page["background"]) - brightness(page["ink"])) > 0.5


def test_print_has_every_digit_and_every_fold(make_study, tmp_path):
    folder = make_study(entries(["base", "a variant with rather a long name " * 2]))
    write_report(folder)
    page = folder / "report.html"
    page.write_bytes(page.read_bytes().replace(b"<style>", b"<style>@page { size: A4 }", 1))
    chromium(page, tmp_path, f"--print-to-pdf={tmp_path / 'page.pdf'}")
    pages = pypdfium2.PdfDocument(tmp_path / "page.pdf")
    printed = "".join("".join(each.get_textpage().get_text_bounded().split()) for each in pages)
    document = html.fromstring((folder / "report.html").read_bytes())
    wanted = [cell.text_content() for cell in document.xpath("//td[contains(@class, 'number')]")]
    wanted += [block.text_content() for block in document.xpath("//details//pre")]
    assert len(wanted) > 20
    assert [text for text in wanted if "".join(text.split()) not in printed] == []
