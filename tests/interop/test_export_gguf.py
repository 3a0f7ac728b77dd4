"""Exports run in the real llama.cpp, which `.ci/install-llama-cpp` installs."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

import gguf
import numpy as np
import pytest
import tokenizers
import torch

from ablatory.data.tokenizer import Tokenizer
from ablatory.errors import InputError
from ablatory.inference.language_model import LanguageModel, load
from ablatory.interop.export import export

from .models import AWKWARD, bpe, characters, random_model, relative_error, save_run

INSTALLED = Path(__file__).parents[2] / ".tools" / "llama.cpp" / "bin"
RMS = {"norm": "rms", "positions": "rope"}
SWIGLU = {"ffn": "gated", "activation": "silu"}
# Each architecture's switches, and whether it can hold biases.
ARCHITECTURES = {
    "gpt2": ({}, True),
    "llama": (RMS | SWIGLU, True),
    "qwen3": (RMS | SWIGLU | {"qk_norm": True}, False),
    "arcee": (RMS | {"activation": "relu2"}, False),
    "starcoder2": ({"positions": "rope"}, True),
    "nemotron": ({"positions": "rope", "activation": "relu2"}, True),
    "stablelm": ({"positions": "rope"} | SWIGLU, False),
}
CASES = [
    pytest.param(
        name, switches | {"bias": bias, "tie_embeddings": tied}, id=f"{name}-{bias}-{tied}"
    )
    for name, (switches, has_biases) in ARCHITECTURES.items()
    for bias in (False, True)[: 1 + has_biases]
    for tied in (False, True)
]
CASES += [
    pytest.param(
        name, switches | {"bias": has_biases, "heads": 4, "kv_heads": 2}, id=f"{name}-grouped"
    )
    for name, (switches, has_biases) in ARCHITECTURES.items()
    if name != "gpt2"
]
# By default llama.cpp rounds its cache to 16 bits.
EXACT = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off", "--threads", "1"]


def installed(program):
    path = shutil.which(program, path=f"{INSTALLED}{os.pathsep}{os.environ['PATH']}")
    return path or pytest.skip("llama.cpp is not installed")


def llama(program, file, *arguments, prompt):
    command = [installed(program), "--model", file, "--no-escape", "--prompt", prompt, *arguments]
    result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-2000:]
    return result.stdout


def their_ids(file, text):
    return json.loads(llama("llama-tokenize", file, "--ids", prompt=text))


def their_ids_and_logits(file, text):
    folder = file.with_suffix("")
    llama("llama-debug", file, *EXACT, "--save-logits", "--logits-output-dir", folder, prompt=text)
    ids = np.fromfile(folder / f"llamacpp-{file.stem}-tokens.bin", np.int32).tolist()
    return ids, torch.from_numpy(np.fromfile(folder / f"llamacpp-{file.stem}.bin", np.float32))


@contextmanager
def serving(file):
    """Yield a function that posts to llama-server. A busy llama-completion loses output at exit."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [installed("llama-server"), "--model", file, *EXACT, "--parallel", "1"]
    server = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)])

    def post(path, **request):
        for _ in range(3000):
            assert server.poll() is None
            with (
                suppress(ConnectionRefusedError),
                closing(HTTPConnection("127.0.0.1", port, 60)) as http,
            ):
                http.request("POST", path, json.dumps(request))
                if (response := http.getresponse()).status != HTTPStatus.SERVICE_UNAVAILABLE:
                    return json.load(response)
            time.sleep(0.02)
        raise TimeoutError

    try:
        yield post
    finally:
        server.kill()
        server.wait()


def assert_same_greedy_text(file, ours, prompt, tokens):
    expected = ours.sample(prompt, tokens, temperature=0)[0]
    with serving(file) as post:
        found = post(
            "/completion", prompt=prompt, n_predict=tokens, temperature=0, return_tokens=True
        )
    assert found.get("tokens") == expected.token_ids + [ours.tokenizer.eot_id] * expected.ended, (
        found
    )
    assert found["content"] == expected.text


def exported(tmp_path, model, tokenizer, **options):
    # llama-server refuses to return half a character, so those tokens are made unlikely.
    halves = ["\ufffd" in tokenizer.decode([index]) for index in range(tokenizer.vocab_size)]
    model.head.weight.data[halves] *= 0.1
    file = tmp_path / "model.gguf"
    return file, export(save_run(tmp_path / "run", model, tokenizer), file, **options)


@pytest.mark.parametrize(("name", "switches"), CASES)
def test_same_ids_logits_and_greedy_text(tmp_path, name, switches):
    model = random_model(**switches, context=128, rope_base=500.0, norm_eps=1e-2)
    file, result = exported(tmp_path, model, bpe())
    assert result["architecture"] == name
    ids, logits = their_ids_and_logits(file, AWKWARD)
    assert ids == bpe().encode(AWKWARD)
    # llama.cpp looks GELU up in a table of 16-bit numbers.
    tolerance = 2e-3 if model.config.activation == "gelu" else 1e-4
    assert relative_error(logits, model(torch.tensor([ids]))[0, -1]) < tolerance
    assert_same_greedy_text(file, LanguageModel(model, bpe()), "The fox", 24)


@pytest.mark.parametrize(
    "tokenizer",
    [characters(), Tokenizer.from_characters(sorted(set(AWKWARD)), end_of_text=True), bpe(257)],
    ids=["characters", "characters-and-end", "bytes"],
)
def test_tokenizers_without_merges(tmp_path, tokenizer):
    model = random_model(**RMS | SWIGLU, vocab_size=tokenizer.vocab_size, context=64)
    file, _ = exported(tmp_path, model, tokenizer)
    assert their_ids(file, AWKWARD) == tokenizer.encode(AWKWARD)
    assert_same_greedy_text(file, LanguageModel(model, tokenizer), "three", 48)


@pytest.mark.parametrize(
    ("dtype", "kind", "tolerance"), [("f16", "F16", 1e-2), ("q8_0", "Q8_0", 0.1)]
)
def test_smaller_files_stay_close(tmp_path, dtype, kind, tolerance):
    model = random_model()
    file, _ = exported(tmp_path, model, bpe(), dtype=dtype)
    kinds = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(file).tensors}
    assert kinds["blk.0.ffn_up.weight"] == kind
    assert kinds["blk.0.ffn_down.weight"] == "F16"  # 48 columns do not fill blocks of 32
    ids, logits = their_ids_and_logits(file, "The quick brown fox")
    assert relative_error(logits, model(torch.tensor([ids]))[0, -1]) < tolerance


@pytest.mark.parametrize(
    ("switches", "advice"),
    [
        ({"activation": "gelu_exact"}, "model.activation=gelu  .gpt2"),
        (SWIGLU, "model.norm=rms model.positions=rope  .llama"),
        (RMS | SWIGLU | {"qk_norm": True}, "model.bias=false  .qwen3"),
    ],
)
def test_an_inexact_model_is_refused_with_the_settings_to_change(tmp_path, switches, advice):
    with pytest.raises(InputError, match=advice):
        exported(tmp_path, random_model(**switches), bpe())
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_tokenizer_that_llama_cpp_would_get_wrong_is_refused(tmp_path):
    backend = tokenizers.Tokenizer.from_str(bpe().to_json())
    backend.normalizer = tokenizers.normalizers.Lowercase()
    with pytest.raises(InputError, match="split text differently"):
        exported(tmp_path, random_model(), Tokenizer(backend))


@pytest.mark.slow
def test_pretrained_gpt2(tmp_path, shared_data):
    file, ours = tmp_path / "model.gguf", load("distilgpt2", device="cpu")
    export("distilgpt2", file)
    text = AWKWARD + (shared_data / "shakespeare.txt").read_text()[:50_000]
    assert their_ids(file, text) == ours.tokenizer.encode(text)
    assert_same_greedy_text(file, ours, "The capital of France is", 30)
