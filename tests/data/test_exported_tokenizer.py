"""A tokenizer that keeps marks with their letters gives the same ids in other programs."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from gguf import GGUFWriter

from ablatory.data.tokenizer import Tokenizer
from ablatory.interop.export.gguf_vocabulary import add_vocabulary, require_exact_in_llama_cpp

INSTALLED = Path(__file__).parents[2] / ".tools" / "llama.cpp" / "bin"
TEXT = (
    "व्यापारियों ने (बारिश में) १२ या 345 बोरे बेचे।\n\n"
    "क्‍ष ि ज़रूर, IT'S \tநன்றி น้ำ مُحَمَّد שָׁלוֹם e\u0301 ❤️!?\r\n  end  "
)


def test_llama_cpp_gives_the_same_ids(tmp_path):
    program = shutil.which("llama-tokenize", path=INSTALLED) or shutil.which("llama-tokenize")
    if not program:
        pytest.skip("llama.cpp is not installed")
    # With every pair merged, any other split gives other ids.
    tokenizer = Tokenizer.train_bpe([TEXT], 1000, marks=True)
    require_exact_in_llama_cpp(tokenizer)
    writer = GGUFWriter(tmp_path / "a.gguf", "gpt2")
    add_vocabulary(writer, tokenizer, tokenizer.vocab_size, tokenizer.eot_id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    (tmp_path / "a.txt").write_bytes(TEXT.encode())
    command = [program, "-m", "a.gguf", "-f", "a.txt", "--ids", "--no-escape", "--log-disable"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == tokenizer.encode(TEXT)
