import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("make"), reason="needs make")
def test_an_old_python_is_named_and_a_new_one_starts_afresh(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "Makefile", tmp_path)
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    (tmp_path / "old.py").write_text(
        "import sys\nsys.version_info, sys.version = (3, 9, 2), '3.9.2 (main)'\nexec(sys.argv[2])"
    )
    (tmp_path / "new.py").write_text(  # pip takes seconds to install, and is not needed here
        "import subprocess, sys\n"
        "quick = ['--without-pip'] * ('venv' in sys.argv)\n"
        "sys.exit(subprocess.call([sys.executable, *sys.argv[1:], *quick]))"
    )

    def make(python, pip="true"):
        command = ["make", ".venv/installed", f"PYTHON={sys.executable} {python}", f"INSTALL={pip}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "needs Python 3.11 or later" in (refused := make("old.py")).stderr
    assert "is 3.9.2" in refused.stderr
    assert not (tmp_path / ".venv").exists()
    (leftover := tmp_path / ".venv" / "lib" / "python3.9").mkdir(parents=True)
    assert "See Install" in make("new.py", pip="false").stderr
    assert not (tmp_path / ".venv" / "installed").exists()
    assert make("new.py").returncode == 0
    assert (tmp_path / ".venv" / "installed").exists()
    assert not leftover.exists()
