"""The files that a report writes, and what it does with damaged ones."""

import csv
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from lxml import etree, html
from markdown_it import MarkdownIt
from matplotlib.text import Text

from ablatory.errors import InputError
from ablatory.files import write_text
from ablatory.privacy import without_folders
from ablatory.report.loss_curve import write_loss_curve
from ablatory.report.terminal import print_results, standing
from ablatory.report.writing import write_report
from ablatory.runs.curves import gap_between, read_curves

PAIR = {"base": [4.0, 4.1, 4.2], "other": [3.9, 4.01, 4.1]}
REPORT_FILES = ("results.json", "results.csv", "results.md", "differences.svg", "report.html")
REPORT_FILES += ("results.tex", "methods.tex", "study.yaml")
MARKUP = [
    '</svg></pre><script>alert("x")</script>',
    "a|b *c* _d_ `e` [f](http://g) ![h](i) &amp; \\",
    "1. [bold red]x[/] :smile: {{ 7 * 7 }}",
]


def with_names(make_study, names):
    return make_study({name: [4 + index, 4.1 + 1.01 * index] for index, name in enumerate(names)})


@pytest.mark.draws
def test_names_stay_text_in_html_svg_markdown_and_the_terminal(make_study, capsys):
    folder = with_names(make_study, MARKUP)
    print_results(write_report(folder))
    page = html.fromstring((folder / "report.html").read_bytes())
    markdown = MarkdownIt("commonmark").enable("table").render((folder / "results.md").read_text())
    for document in (page, html.fromstring(markdown)):
        assert not document.xpath(
            "//script | //a[not(starts-with(@href, '#'))] | //img | //em | //ol"
        )
        assert set(MARKUP) <= {cell.text_content() for cell in document.iter("td")}
    drawn = "".join("".join(etree.parse(folder / "differences.svg").xpath("//text()")).split())
    assert all("".join(name.split()) in drawn for name in MARKUP)
    printed = capsys.readouterr().out
    assert all(name in printed for name in MARKUP)


@pytest.mark.draws
def test_control_characters_reach_no_output(make_study, capsys):
    folder = with_names(make_study, ["a\x1b[2J\x00\r", "b\u202e\ufffe\nc"])
    print_results(write_report(folder))
    etree.parse(folder / "differences.svg")
    for text in [
        capsys.readouterr().out,
        *((folder / n).read_bytes().decode() for n in REPORT_FILES),
    ]:
        assert not set(text) & set("\x1b\x00\r\u202e")


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_no_csv_cell_is_a_formula(make_study, delimiter):
    folder = with_names(make_study, ["=1+1", "+x", "-x", "@x", "\t=x", "a;=x", 'b",=x'])
    write_report(folder)
    with (folder / "results.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
    assert "'=1+1" in "".join(cells)
    for cell in cells:
        if cell.strip().startswith(("=", "+", "-", "@")):
            float(cell)


def test_csv_numbers_are_whole_and_stay_numbers(make_study):
    folder = make_study(PAIR)
    best = write_report(folder)["variants"][0]
    row = next(csv.DictReader((folder / "results.csv").read_text().splitlines()))
    assert [float(row[key]) for key in ("delta", "ci_low", "ci_high")] == [
        best["delta"],
        *best["ci"],
    ]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("/home/ann/My Books/ffn.py:Mine", "ffn.py:Mine"),
        ("C:\\Users\\ann\\books", "books"),
        ("/home/ann/books/", "books"),
        ("model.ffn=~/work/ffn.py:Mine", "model.ffn=ffn.py:Mine"),
        ("novels/emma.txt", "novels/emma.txt"),
        ("5 tokens / s / core", "5 tokens / s / core"),
    ],
)
def test_absolute_paths_lose_their_folders(value, shown):
    assert without_folders({"key": [value]}) == {"key": [shown]}


def test_no_local_path_leaks_into_a_report(make_study, tmp_path):
    secret = "/home/ann/ffn.py:Mine"
    documents = {f"/home/ann/{n}.txt": {"loss": 4.0, "tokens": 5, "bytes": 9} for n in "ab"}
    command = f"ablatory study ffn --data '/home/ann/My Books' --out=/mnt/ann/x model.ffn={secret}"
    summary = {"val_documents": documents, "command": command}
    private = {"settings": {"model.ffn": secret}, "run": summary}
    entries = [{"name": name, "losses": losses} | private for name, losses in PAIR.items()]
    folder = make_study(
        entries, spec={"set": {"model.ffn": secret}}, notes=[f"Used {secret}"], command=command
    )
    run = folder / "runs" / "0-0"
    (run / "config.yaml").write_text("train: {init_from: /home/ann/start}")
    write_report(folder)
    write_report(run)
    for path in [run / "report.html", *(folder / name for name in REPORT_FILES)]:
        assert "/ann" not in path.read_text()
        assert str(tmp_path) not in path.read_text()
    shown = "--data 'My Books' --out=x model.ffn=ffn.py:Mine"
    assert shown in (folder / "results.md").read_text()
    assert "init_from: start" in (folder / "report.html").read_text()


@pytest.mark.draws
def test_a_sampled_loss_is_labelled_everywhere(make_study):
    sampled = {"run": {"val_sampled": True}}
    folder = make_study([{"name": name, "losses": each} | sampled for name, each in PAIR.items()])
    run = folder / "runs" / "0-0"
    write_report(folder)
    write_report(run)
    assert "held-out (sampled)" in (folder / "results.md").read_text()
    assert "Sampled held-out loss is" in (run / "report.html").read_text()
    for picture in (folder / "differences.svg", run / "loss.svg"):
        assert "sampled" in picture.read_text()


def edit(change):
    def apply(path):
        content = json.loads(path.read_text())
        change(content)
        path.write_text(json.dumps(content))

    return apply


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("study.json", truncate),
        ("study.json", edit(lambda study: study.pop("entries"))),
        ("study.json", edit(lambda study: study.update(baseline="nobody"))),
        ("study.json", edit(lambda study: study.update(seeds=[0, 0, 1]))),
        ("study.json", edit(lambda study: study.update(margin=-1))),
        ("study.json", edit(lambda study: study.update(format_version=99))),
        ("study.json", edit(lambda study: study["entries"][1]["runs"].update({"0": "../x"}))),
        ("study.json", edit(lambda study: study["entries"][1]["runs"].update({"0": "runs/1-1"}))),
        ("runs/1-1/run.json", truncate),
        ("runs/1-1/run.json", edit(lambda run: run.update(val_loss="3.2"))),
        ("runs/1-1/run.json", edit(lambda run: run.update(val_loss=-3.2))),
        ("runs/1-1/run.json", edit(lambda run: run.update(val_loss=float("nan")))),
        ("runs/1-1/run.json", edit(lambda run: run.update(step=10))),
        ("runs/1-1/run.json", edit(lambda run: run.update(step=99, steps=99))),
        ("runs/1-1/run.json", edit(lambda run: run["data"].update(fingerprint="other"))),
        ("runs/1-1/metrics.jsonl", truncate),
        ("runs/1-1/metrics.jsonl", lambda path: path.write_text('{"step": 60, "val_loss": "x"}\n')),
    ],
)
def test_damage_is_named_and_leaves_the_old_report(make_study, name, damage):
    folder = make_study(PAIR)
    (folder / "results.json").write_text("old")
    damage(folder / name)
    with pytest.raises(InputError) as error:
        write_report(folder)
    assert str(folder / name) in str(error.value)
    assert (folder / "results.json").read_text() == "old"


def test_a_folder_of_something_else_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"no study\.json, lab\.json or run\.json"):
        write_report(tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("loss", "changes", "words"),
    [
        (4.0, {}, "Held-out loss is 4.0000 nats after 60 steps."),
        (4.0, {"best_val_loss": 3.5, "best_step": 12}, "overfitted: held-out loss was lowest at"),
        (4.0, {"train_loss": 2.5, "passes": 9.0}, "overfitting: after 9 passes"),
        ("diverged", {}, "diverged at step 30 of 60"),
        ("running", {"val_loss": None, "train_loss": None, "sample": None}, "no held-out loss"),
    ],
)
def test_a_run_has_a_report_in_every_state(make_run, loss, changes, words):
    folder = make_run(loss, **changes)
    assert write_report(folder) == json.loads((folder / "run.json").read_text())
    assert words in (folder / "report.html").read_text()
    assert ("overfit" in (folder / "report.html").read_text()) == ("overfit" in words)


def write_losses(folder, losses):
    rows = (json.dumps({"step": step, "loss": loss}) for step, loss in enumerate(losses, 1))
    (folder / "metrics.jsonl").write_text("".join(f"{row}\n" for row in rows))


@pytest.mark.parametrize(
    "losses", [[], [None], [4.0], [0.0, 0.0], [4.0, 3e38, None], [1e-30, 1e308]]
)
def test_the_loss_curve_survives_any_losses(tmp_path, losses):
    write_losses(tmp_path, losses)
    write_loss_curve(tmp_path)
    paths = " ".join(etree.parse(tmp_path / "loss.svg").xpath("//@d"))
    assert "nan" not in paths
    assert "inf" not in paths


def test_a_long_run_is_thinned_without_hiding_a_spike(tmp_path):
    write_losses(tmp_path, [1000.0 if step == 7777 else 1.0 for step in range(30_000)])
    [curve] = read_curves(tmp_path, "loss")
    assert len(curve) == 300
    assert max(loss for _, loss in curve) == pytest.approx(10.99)


def test_runs_of_different_lengths_are_compared_at_the_same_share_of_training():
    short, long = [(2, 9.0), (5, 5.0), (10, 4.0)], [(5, 6.0), (15, 4.0), (20, 3.0)]
    assert gap_between(short, long) == [(5, 0.0), (10, 1.0)]


def test_the_loss_curve_imports_nothing_heavy():
    check = (
        "import sys, ablatory.report.loss_curve;"
        "print(*{'torch', 'matplotlib', 'scipy', 'jinja2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == ""


def test_the_command_prints_the_table_or_json(make_study, cli, tmp_path):
    folder = make_study(PAIR)
    assert "other beats base" in cli("report", folder).stdout.splitlines()[-1]
    printed = json.loads(cli("report", folder, "--json").stdout)
    assert printed == json.loads((folder / "results.json").read_text())
    assert "is not a folder" in cli("report", tmp_path / "absent", status=2).stderr


def test_token_files_that_came_without_a_tokenizer_have_a_report(make_study):
    bare = {"tokenizer": None, "run": {"val_bits_per_byte": None, "sample": None}}
    results = write_report(
        make_study([{"name": n, "losses": each} | bare for n, each in PAIR.items()])
    )
    assert (results["best"], results["sample"]) == ("other", None)


def test_96_entries_fit_one_chart_and_one_screen(make_study, capsys):
    entries = [
        {"name": f"v{n}", "data": data, "size": size, "losses": [4 - n, 4.1 - 1.001 * n]}
        for data in "abcd"
        for size in "SML"
        for n in (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, -0.7)
    ]
    entries[1]["losses"] = ["diverged", None]
    folder = make_study(entries)
    print_results(result := write_report(folder))
    chart = result.figures()["differences"]
    assert chart.get_figheight() < chart.get_figwidth() <= 7.5
    marks = [line.get_marker() for axes in chart.axes for line in axes.lines]
    assert (marks.count("v"), marks.count("^")) == (6 * 12 - 1, 12)
    assert {*"abcdSML", "1 diverged"} <= {text.get_text() for text in chart.findobj(Text)}
    printed = capsys.readouterr().out.splitlines()
    assert len(printed) < 50
    counts = [words[2:6] for words in map(str.split, printed) if words[:1] == ["v0.1"]]
    assert counts == [["11", "0", "0", "1"]]
    assert "| v-0.7 | 0 | 0 | 0 | 12 | 0 | +0.7003 |" in (folder / "results.md").read_text()


def test_no_report_quotes_a_prompt_and_a_private_one_names_no_document(make_study):
    entries = [{"name": n, "losses": each, "data": "diary"} for n, each in PAIR.items()]
    command = "ablatory study ffn --data diary.pdf"
    folder = make_study(entries, command=command, notes=["diary is short."])
    run, secrets = folder / "runs" / "0-0", ("of corn", "smith.txt", "diary", "books")

    def written(**options):
        write_report(folder, **options)
        write_report(run, **options)
        files = [run / "report.html", *(folder / name for name in REPORT_FILES)]
        return "".join(file.read_text() for file in files)

    usual, private = written(), written(private=True)
    assert "The price" not in usual + private
    assert [secret for secret in secrets if secret in usual] == list(secrets)
    assert [secret for secret in secrets if secret in private] == []
    assert "other beats base" in private and "document 1" in private


def test_a_renamed_document_has_one_name(make_study):
    folder = make_study(PAIR)
    for variant in "01":  # the last seed was added after the rename
        file = folder / "runs" / f"{variant}-2" / "run.json"
        file.write_text(file.read_text().replace("smith.txt", "wealth.txt"))
    gaps = write_report(folder)["variants"][0]["documents"]
    assert gaps["count"] == 2
    assert {gaps["best"]["source"], gaps["worst"]["source"]} == {"wealth.txt", "mill.txt"}


def test_two_writers_of_one_file_do_not_disturb_each_other(tmp_path):
    def write(letter):
        for _ in range(40):
            write_text(tmp_path / "loss.svg", letter * 5000)
            assert (tmp_path / "loss.svg").read_text() in ("a" * 5000, "b" * 5000)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, "ab"))
    assert [path.name for path in tmp_path.iterdir()] == ["loss.svg"]


def test_the_standing_has_a_line_for_each_variant_and_writes_nothing(make_study):
    folder = make_study(PAIR | {"late": [None] * 3, "lost": ["diverged", None, None]})
    before = set(folder.rglob("*"))
    lines = {line.split()[1]: " ".join(line.split()[2:]) for line in standing(folder).splitlines()}
    assert lines["other"].startswith("better 3 4.0033 -0.0967 [")
    assert lines["late"].startswith("not run yet") and lines["lost"].startswith("1 diverged")
    assert set(folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("slope", "words"),
    [
        (-0.02, "other gains on base as the model grows, by 0.0200 nats each time"),
        (0.02, "other loses ground on base as the model grows, by 0.0200 nats each time"),
        (0, "No difference from base is shown to change"),
    ],
)
def test_across_sizes_is_answered_in_a_sentence(make_study, slope, words):
    entries = [
        {"name": name, "size": f"s{n}", "params": 1000 * 2**n, "losses": losses}
        for n in range(3)
        for name, losses in {
            "base": [4.0] * 5,
            "other": [3.9 + (slope + 0.0001 * seed) * n for seed in range(-2, 3)],
        }.items()
    ]
    folder = make_study(entries)
    write_report(folder)
    for name in ("report.html", "results.md"):
        assert words in (folder / name).read_text()


def test_a_study_file_of_the_users_own_is_left_alone(make_study):
    folder = make_study(PAIR)
    (folder / "study.yaml").write_text("# mine\n")
    write_report(folder)
    assert (folder / "study.yaml").read_text() == "# mine\n"
