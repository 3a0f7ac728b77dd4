import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import ablatory


def test_help_imports_nothing_heavy():
    check = (
        "import sys, ablatory.cli.app; print(*{'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == ""


def test_operations_stay_callable_beside_their_subpackages():
    import ablatory.report.writing

    assert "overrides" in inspect.signature(ablatory.bench).parameters
    assert all(callable(getattr(ablatory, name)) for name in ablatory.__all__)


def test_version_and_presets(cli):
    assert ablatory.__version__ in cli("--version").stdout
    assert json.loads(cli("presets", "--json").stdout)["ffn"]["kind"] == "study"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("lr", "lr-find"),
        ("study ffn-q", "ffn-quick"),
        ("train mo", "modern"),
        ("presets reci", "recipe"),
    ],
)
def test_the_shell_completes_commands_and_presets(cli, typed, offered):
    asked = {"COMP_WORDS": f"ablatory {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert cli(env=asked | {"_ABLATORY_COMPLETE": "complete_bash"}).stdout.split() == [offered]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["study", "ffn", "--data", "EMPTY"], "no "),
        (["study", "ffn", "--data", "DATA", "model.widht=8"], "Did you mean model.width?"),
        (["study", "ffn", "--data", "DATA", "model.heads=3"], "not divisible by model.heads"),
        (["train", "ffn", "--data", "DATA"], "ablatory study"),
        (["train", "--data", "DATA", "--steps", "5"], "like train.steps=500"),
        (["study", "ffn", "--data", "DATA", "--password=x"], "belongs to `ablatory prepare`"),
        (["prepare", "DATA", "data.vocab_size=512"], "as --vocab-size 512"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(
    cli, documents, tmp_path, arguments, message
):
    places = {"EMPTY": tmp_path, "DATA": documents}
    result = cli(*[places.get(a, a) for a in arguments], "--out", tmp_path / "out", status=2)
    assert message in result.stderr.lower() or message in result.stderr
    assert result.stderr.count("Error:") == 1 and not any(tmp_path.iterdir())


@pytest.mark.slow
def test_bench_times_both_sides(cli):
    tiny = ["model.width=16", "model.layers=1", "train.batch=2", "system.device=cpu"]
    rows = json.loads(cli("bench", "step", "--no-compiled", *tiny, "--json").stdout)["results"]
    assert {"plain PyTorch, eager", "transformers GPT-2, eager"} <= {r["baseline"] for r in rows}
    assert all(row["ratio"] == row["baseline_median"] / row["median"] for row in rows)


def test_on_windows_a_quoted_pattern_stays_one_argument(documents, tmp_path):
    """There the parser would expand it, and all but the first file would be taken for settings."""
    as_on_windows = (
        "import os, types, typer.core, ablatory.cli.app, ablatory.cli.train;"
        "typer.core.os = types.SimpleNamespace(**vars(os) | {'name': 'nt'});"
        "ablatory.cli.train.parse_request = lambda *given: exit(print(given));"
        "ablatory.cli.app.main()"
    )
    command = [sys.executable, "-c", as_on_windows, "train", "--data", "*.txt", "--out", tmp_path]
    assert "['*.txt']" in subprocess.check_output(command, cwd=documents, text=True)


@pytest.mark.skipif(sys.platform != "linux", reason="lists the mapped files")
def test_a_plan_ends_where_mapped_files_cannot_be_deleted(documents, tmp_path, monkeypatch):
    """As on Windows."""
    unlink, refused = os.unlink, []

    def unless_mapped(path, *, dir_fd=None):
        folder = Path() if dir_fd is None else Path(f"/proc/self/fd/{dir_fd}")
        if str((folder / path).resolve()) in [each.path for each in psutil.Process().memory_maps()]:
            refused.append(path)
            raise PermissionError(13, "The file is in use", path)
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", unless_mapped)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    study = {"base": "debug", "variants": {"a": {}, "b": {"model.activation": "relu"}}}
    assert ablatory.study(study, data=documents, out=tmp_path / "out", plan=True)["variants"]
    assert refused
