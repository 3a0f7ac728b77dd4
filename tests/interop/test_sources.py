import pickle
import shutil
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

from ablatory.errors import InputError
from ablatory.inference.language_model import load
from ablatory.interop.export import export
from ablatory.interop.sources import open_model

from .models import AWKWARD, bpe, custom_model, random_model, relative_error, save_run

IDS = torch.arange(40).view(2, 20)
ALPHABET = [chr(n) for n in range(60, 125)]


@torch.no_grad()
def their_gpt2(**settings):
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_head": 2, "n_embd": 16, "n_positions": 32, "vocab_size": 300}
    model = GPT2LMHeadModel(GPT2Config(**sizes | settings, bos_token_id=0, eos_token_id=0)).eval()
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter), alpha=0.3)
    return model


def assert_same_logits(source, theirs, ids=IDS):
    stored = open_model(source)
    expected = theirs(ids).logits[..., : stored.config.vocab_size]
    assert relative_error(stored.build()(ids), expected) < 1e-4
    return stored


def save_nanogpt(path, model, prefix="", blocks="h", bias=True):
    """nanoGPT is GPT-2 with nn.Linear in place of Conv1D."""
    state = {
        prefix + name.replace(".h.", f".{blocks}."): tensor.T
        if ".c_" in name and tensor.ndim == 2
        else tensor
        for name, tensor in model.state_dict().items()
        if bias or not name.endswith("bias")
    }
    state[f"{prefix}transformer.{blocks}.0.attn.bias"] = torch.ones(1, 1, 32, 32).tril()
    arguments = {"n_layer": 2, "n_head": 2, "n_embd": 16, "block_size": 32, "bias": bias}
    path.parent.mkdir(parents=True, exist_ok=True)
    extras = {"best_val_loss": torch.tensor(1.5), "config": {"dataset": "letters"}}
    torch.save({"model": state, "model_args": arguments, **extras}, path)
    return path


def save_meta(folder, alphabet=ALPHABET):
    folder.mkdir(parents=True)
    meta = {"vocab_size": len(alphabet), "itos": dict(enumerate(alphabet))}
    (folder / "meta.pkl").write_bytes(pickle.dumps(meta))
    return folder


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"tie_word_embeddings": False, "n_inner": 24, "activation_function": "gelu"},
        {"scale_attn_weights": False, "layer_norm_epsilon": 0.1},
        {"scale_attn_by_inverse_layer_idx": True, "activation_function": "swish"},
    ],
)
@pytest.mark.parametrize("shard_size", ["1GB", "8KB"])
def test_a_hugging_face_folder(tmp_path, settings, shard_size):
    theirs = their_gpt2(**settings)
    theirs.save_pretrained(tmp_path, max_shard_size=shard_size)
    assert (tmp_path / "model.safetensors.index.json").exists() == (shard_size == "8KB")
    assert_same_logits(tmp_path, theirs)


@pytest.mark.parametrize("zipped", [True, False])
def test_an_old_hugging_face_folder(tmp_path, zipped):
    theirs = their_gpt2()
    theirs.config.save_pretrained(tmp_path)
    state = theirs.transformer.state_dict() | {"h.0.attn.masked_bias": torch.tensor(-1e4)}
    torch.save(state, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    bpe().backend.model.save(str(tmp_path))  # vocab.json and merges.txt
    stored = assert_same_logits(tmp_path, theirs)
    assert stored.tokenizer.encode(AWKWARD) == bpe().encode(AWKWARD)
    assert stored.tokenizer.eot_id == bpe().eot_id


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "distilbert/distilgpt2"])
def test_pretrained_models_match_transformers(name, shared_data):
    stored = open_model(name)
    text = AWKWARD + (shared_data / "shakespeare.txt").read_text()[:800]
    ids = AutoTokenizer.from_pretrained(stored.name)(text, return_tensors="pt").input_ids
    assert stored.tokenizer.encode(text) == ids[0].tolist()
    with torch.no_grad():
        assert_same_logits(name, AutoModelForCausalLM.from_pretrained(stored.name), ids)


@pytest.mark.parametrize(
    "layout", [{}, {"prefix": "_orig_mod."}, {"blocks": "blocks"}, {"bias": False}]
)
@pytest.mark.parametrize("tied", [True, False])
def test_a_nanogpt_checkpoint(tmp_path, layout, tied):
    theirs = their_gpt2(activation_function="gelu", tie_word_embeddings=tied)
    for name, parameter in theirs.named_parameters():
        if name.endswith("bias") and "bias" in layout:
            parameter.data.zero_()
    stored = assert_same_logits(save_nanogpt(tmp_path / "ckpt.pt", theirs, **layout), theirs)
    assert stored.config.tie_embeddings == tied


@pytest.mark.slow
def test_nanogpts_padding_is_cropped_and_gpt2s_tokenizer_is_used(tmp_path):
    theirs = their_gpt2(activation_function="gelu", vocab_size=50_304)
    stored = assert_same_logits(save_nanogpt(tmp_path / "ckpt.pt", theirs), theirs)
    assert stored.config.vocab_size == stored.tokenizer.vocab_size == 50_257


def test_a_nanogpt_character_model_finds_or_is_given_its_tokenizer(tmp_path):
    file = save_nanogpt(tmp_path / "out" / "ckpt.pt", their_gpt2(vocab_size=65))
    with pytest.raises(InputError, match="--tokenizer"):
        load(file)
    with pytest.raises(InputError, match="65 token ids and the tokenizer has 60"):
        load(file, tokenizer=save_meta(tmp_path / "other", ALPHABET[:60]))
    given = load(file, tokenizer=save_meta(tmp_path / "elsewhere") / "meta.pkl")
    save_meta(tmp_path / "data" / "letters")
    assert load(file.parent).generate("abc", 9, seed=1) == given.generate("abc", 9, seed=1)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["ckpt.pt", "pytorch_model.bin"])
def test_a_pickle_runs_no_code(tmp_path, name):
    if name == "pytorch_model.bin":
        their_gpt2().config.save_pretrained(tmp_path)
    torch.save({"model": Payload(tmp_path / "ran")}, tmp_path / name)
    with pytest.raises(InputError, match="would run"):
        open_model(tmp_path).weights()
    assert not (tmp_path / "ran").exists()


def test_a_runs_own_code_runs_only_when_trusted(tmp_path):
    run = save_run(tmp_path / "run", custom_model(tmp_path), bpe())
    [code] = run.rglob("custom_ffn.py")
    code.write_text(f"{code.read_text()}\nopen({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(InputError, match=r"custom_ffn\.py.*--trust-code"):
        load(run)
    assert not (tmp_path / "ran").exists()
    load(run, trust_code=True)
    assert (tmp_path / "ran").exists()


def test_the_best_checkpoint_is_the_default(tmp_path):
    best, latest = random_model(1), random_model(2)
    save_run(tmp_path, best, bpe(), step=10)
    save_run(tmp_path, latest, bpe(), step=20, is_best=False)
    assert torch.equal(load(tmp_path, device="cpu").model(IDS), best(IDS))
    assert torch.equal(load(tmp_path, checkpoint="latest").model.cpu()(IDS), latest(IDS))


def test_a_moved_run_needs_nothing_outside_its_folder(tmp_path):
    (tmp_path / "old").mkdir()
    run = save_run(tmp_path / "old" / "run", custom_model(tmp_path / "old"), bpe())
    before = load(run, trust_code=True).generate(seed=1, tokens=8)
    moved = run.rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "old")
    assert load(moved, trust_code=True).generate(seed=1, tokens=8) == before
    export(moved, tmp_path / "hf", trust_code=True)


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def replace(old, new):
    return lambda file: file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("model.safetensors", truncate, "model.safetensors is damaged"),
        ("model.safetensors", Path.unlink, "model.safetensors is damaged"),
        ("tokenizer.json", truncate, "not a valid tokenizer"),
        ("tokenizer.json", Path.unlink, "without a tokenizer"),
        ("state.json", replace('"format_version": 2', '"format_version": 99'), "Upgrade"),
        ("index.json", replace('"format_version": 2', '"format_version": 99'), "Upgrade"),
        ("index.json", Path.unlink, "no checkpoint"),
        ("config.yaml", replace("width: 32", "width: 64"), "do not fit"),
        ("config.yaml", replace("vocab_size: 300", "vocab_size: 200"), "200 token ids"),
    ],
)
def test_a_damaged_run(tmp_path, name, harm, message):
    [file] = save_run(tmp_path, random_model(), bpe()).rglob(name)
    harm(file)
    with pytest.raises(InputError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("model-00001*", truncate, "is damaged"),
        ("model-00001*", Path.unlink, "lacks model-00001"),
        ("*.index.json", Path.unlink, "neither"),
        ("config.json", truncate, "is damaged"),
        ("config.json", replace('"gpt2"', '"llama"'), "is a llama model"),
        ("config.json", replace("gelu_new", "mish"), "activation mish"),
        ("config.json", replace('"n_head": 2', '"n_head": 0'), "is damaged"),
        ("config.json", replace('"n_layer": 2', '"n_layer": 1'), "do not fit"),
    ],
)
def test_a_damaged_hugging_face_folder(tmp_path, name, harm, message):
    their_gpt2().save_pretrained(tmp_path, max_shard_size="8KB")
    harm(*tmp_path.glob(name))
    with pytest.raises(InputError, match=message):
        open_model(tmp_path).build()


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (truncate, "cut short"),
        (lambda file: file.write_text("some notes"), "not a PyTorch file"),
        (lambda file: torch.save({"weight": torch.ones(2)}, file), "not a nanoGPT checkpoint"),
        (lambda file: torch.save({"model": {}, "model_args": {}}, file), "lacks"),
        (Path.unlink, "does not exist"),
    ],
)
def test_a_damaged_nanogpt_checkpoint(tmp_path, harm, message):
    harm(file := save_nanogpt(tmp_path / "ckpt.pt", their_gpt2()))
    with pytest.raises(InputError, match=message):
        open_model(file)


@pytest.mark.slow
@pytest.mark.parametrize(("status", "message"), [(404, "no such model"), (None, "connection")])
def test_a_hub_that_lacks_the_model_or_is_out_of_reach(cli, tmp_path, status, message):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub, bind_and_activate=False) as hub:
        hub.server_bind()  # until it is activated, connections are refused
        if status:
            hub.server_activate()
            Thread(target=hub.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        env = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        result = cli("sample", "someone/model", status=2, env=env | {"NO_PROXY": "127.0.0.1"})
        if status:
            hub.shutdown()
    assert message in result.stderr
