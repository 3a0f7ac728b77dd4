import json

import pytest
import torch

from ablatory.errors import InputError
from ablatory.files import sole_writer
from ablatory.interop.export import export

from .models import bpe, random_model, save_run

both_formats = pytest.mark.parametrize("name", ["hf", "model.gguf"])


@pytest.fixture
def run(tmp_path):
    return save_run(tmp_path / "run", random_model(), bpe())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@both_formats
def test_an_earlier_export_is_replaced_only_on_request(tmp_path, run, name):
    export(run, tmp_path / name)
    export(run, tmp_path / name)  # the same result again is no loss
    save_run(run, random_model(seed=1), bpe(), step=20)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        export(run, tmp_path / name)
    assert contents(tmp_path) == before
    export(run, tmp_path / name, overwrite=True)
    assert contents(tmp_path) != before
    assert contents(tmp_path).keys() == before.keys()


def test_overwriting_keeps_a_folders_other_files(tmp_path, run):
    export(run, tmp_path / "hf")
    (tmp_path / "hf" / "LICENSE").write_text("mine")
    export(run, tmp_path / "hf", dtype="f16", overwrite=True)
    assert (tmp_path / "hf" / "LICENSE").read_text() == "mine"


@pytest.mark.parametrize("format", ["hf", "gguf"])
@pytest.mark.parametrize("out", ["run", "theirs", "theirs/config.json"])
def test_anything_else_is_never_overwritten(tmp_path, run, format, out):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "config.json").write_text('{"model_type": "gpt2"}')
    before = contents(tmp_path)
    with pytest.raises(InputError, match="--out"):
        export(run, tmp_path / out, format=format, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [(torch.nan, "f32", "NaN"), (1e6, "f16", "too large"), (0, "q4", "--dtype")],
)
@both_formats
def test_weights_that_cannot_be_written_are_refused(tmp_path, value, dtype, message, name):
    model = random_model()
    model.head.weight.data[3, 3] = value
    with pytest.raises(InputError, match=message):
        export(save_run(tmp_path / "run", model, bpe()), tmp_path / name, dtype=dtype)
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize(("name", "lacking"), [("hf", 9000), ("a.gguf", 9000), ("a.gguf", 40)])
def test_a_write_that_fails_leaves_nothing(cli, tmp_path, run, name, lacking):
    resource = pytest.importorskip("resource")
    whole = tmp_path / f"whole-{name}"
    export(run, whole)
    room = max(file.stat().st_size for file in [whole, *whole.glob("*")]) - lacking
    before = contents(tmp_path)
    result = cli(
        "export",
        run,
        "--out",
        tmp_path / name,
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert "too large" in result.stderr and ".partial" not in result.stderr
    assert contents(tmp_path) == before


@both_formats
def test_a_second_export_is_refused_and_a_killed_one_is_cleared(tmp_path, run, name):
    left = tmp_path / f".{name}.partial"
    with sole_writer(left):
        (left / "export").write_text("half")
        with pytest.raises(InputError, match="Another process"):
            export(run, tmp_path / name)
    export(run, tmp_path / name)
    assert {path.name for path in tmp_path.iterdir()} == {"run", name}


def test_the_command(cli, tmp_path, run):
    out = tmp_path / "new" / "model"
    printed = cli("export", run, "--format", "gguf", "--dtype", "q8_0", "--out", out, "--json")
    assert json.loads(printed.stdout)["bytes"] == out.stat().st_size
