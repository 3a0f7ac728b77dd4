import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# transformers copies an export's code here, and reads the variable when it is imported.
_MODULE_CACHE = tempfile.TemporaryDirectory()
os.environ["HF_MODULES_CACHE"] = _MODULE_CACHE.name


@pytest.fixture(autouse=True)
def _draw_only_where_it_is_tested(request, monkeypatch):
    """A report's figures take a second, and most tests that write one look at its numbers."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("ablatory.report.figures._draw", lambda *_: ["<svg></svg>"])


@pytest.fixture(scope="session")
def shared_data():
    """Real books and PDFs, kept outside the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def cli():
    """Run the real command. Checks the exit status and that there is no traceback."""

    def run(*arguments, status=0, env=None, **options):
        result = subprocess.run(
            [sys.executable, "-m", "ablatory", *map(str, arguments)],
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, **(env or {})},
            **options,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def documents(tmp_path_factory):
    """A folder of three short documents of real English."""
    from ablatory.data.specimens import library_paragraphs

    folder, paragraphs = tmp_path_factory.mktemp("documents"), library_paragraphs()
    for index in range(3):
        text = "\n\n".join(paragraphs[index * 150 : (index + 1) * 150])
        (folder / f"part-{index}.txt").write_text(text, encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def small_dataset(documents, tmp_path_factory):
    import ablatory

    return ablatory.prepare(documents, tmp_path_factory.mktemp("small") / "data", vocab_size=320)


@pytest.fixture(scope="session")
def resolved(small_dataset):
    """The `debug` preset with some changes, ready to train on `small_dataset`."""
    from ablatory.runtime.auto import choose_system
    from ablatory.training.request import Request
    from ablatory.training.resolve import resolve

    def make(*changes, preset="debug"):
        request = Request.of(preset, ["system.device=cpu", *changes])
        return choose_system(resolve(request, small_dataset))

    return make


@pytest.fixture(scope="session")
def final_weights():
    from ablatory.runs.checkpoints import open_checkpoint

    return lambda run: open_checkpoint(Path(run), "latest").tensors("model")
