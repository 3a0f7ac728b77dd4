import itertools
import json
import subprocess
import sys

import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

from ablatory.inference.language_model import LanguageModel, load
from ablatory.interop.export import export
from ablatory.model.layers import ACTIVATIONS

from .models import (
    AWKWARD,
    bpe,
    characters,
    custom_model,
    random_model,
    relative_error,
    save_run,
    sentencepiece,
)

SWITCHES = {
    "norm": ("layer", "rms"),
    "positions": ("learned", "rope"),
    "ffn": ("plain", "gated"),
    "qk_norm": (False, True),
    "bias": (False, True),
    "tie_embeddings": (False, True),
}
COMBINATIONS = [
    dict(zip(SWITCHES, row, strict=True)) for row in itertools.product(*SWITCHES.values())
]
MODERN = {"norm": "rms", "positions": "rope", "bias": False}
IDS = torch.randint(300, (2, 32), generator=torch.Generator().manual_seed(0))


def exported(tmp_path, model, tokenizer=None, **options):
    run = save_run(tmp_path / "run", model, tokenizer or bpe())
    result = export(run, tmp_path / "hf", format="hf", **options)
    theirs, report = AutoModelForCausalLM.from_pretrained(
        tmp_path / "hf", trust_remote_code=result["own_code"], output_loading_info=True
    )
    assert not any(report.values()), report
    assert type(theirs).__name__ == result["architecture"]
    return theirs


def check_logits(tmp_path, switches, activation):
    model = random_model(**switches, activation=activation, rope_base=500.0, norm_eps=1e-2)
    theirs = exported(tmp_path, model)
    assert relative_error(theirs(IDS).logits, model(IDS)) < 1e-4
    tied = theirs.get_input_embeddings().weight is theirs.get_output_embeddings().weight
    assert tied == switches["tie_embeddings"]


@pytest.mark.parametrize("index", range(len(COMBINATIONS)))
def test_every_combination_of_switches_gives_the_same_logits(tmp_path, index):
    check_logits(tmp_path, COMBINATIONS[index], list(ACTIVATIONS)[index % len(ACTIVATIONS)])


@pytest.mark.slow
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_combination_with_every_activation(tmp_path, activation):
    for index, switches in enumerate(COMBINATIONS):
        check_logits(tmp_path / str(index), switches, activation)


@pytest.mark.parametrize(
    "tokenizer", [bpe(), characters(), sentencepiece()], ids=["bpe", "char", "other"]
)
@pytest.mark.parametrize(
    ("architecture", "switches"),
    [
        ("GPT2LMHeadModel", {}),
        ("Starcoder2ForCausalLM", {"positions": "rope"}),
        ("StableLmForCausalLM", {"positions": "rope", "ffn": "gated", "bias": False}),
        ("LlamaForCausalLM", MODERN | {"ffn": "gated"}),
        ("Qwen3ForCausalLM", MODERN | {"ffn": "gated", "qk_norm": True}),
        ("ArceeForCausalLM", MODERN),
        ("ApertusForCausalLM", MODERN | {"qk_norm": True}),
        ("AblatoryForCausalLM", {"ffn": "gated"}),
    ],
)
def test_same_ids_and_greedy_text(tmp_path, architecture, switches, tokenizer):
    model = random_model(**switches, vocab_size=tokenizer.vocab_size)
    theirs = exported(tmp_path, model, tokenizer)
    assert type(theirs).__name__ == architecture
    their_tokenizer = AutoTokenizer.from_pretrained(tmp_path / "hf", trust_remote_code=True)
    assert len(their_tokenizer) == tokenizer.vocab_size
    assert their_tokenizer(AWKWARD).input_ids == tokenizer.encode(AWKWARD)
    assert their_tokenizer.decode(tokenizer.encode(AWKWARD)) == AWKWARD
    inputs = their_tokenizer("The fox", return_tensors="pt")
    found = theirs.generate(**inputs, max_new_tokens=12, do_sample=False)[0].tolist()
    ours = LanguageModel(model, tokenizer).sample("The fox", 12, temperature=0)[0]
    assert found == tokenizer.encode("The fox") + ours.token_ids + [tokenizer.eot_id] * ours.ended


@pytest.mark.parametrize(
    ("architecture", "switches"),
    [
        ("Qwen3ForCausalLM", MODERN | {"ffn": "gated", "qk_norm": True, "z_loss": 0.1}),
        ("Starcoder2ForCausalLM", {"positions": "rope"}),
        ("AblatoryForCausalLM", {"window": 3, "value_residual": True, "experts": 3, "unet": True}),
        ("AblatoryForCausalLM", {"attention": "deltanet", "attention_every": 2, "logit_cap": 2}),
        ("AblatoryForCausalLM", {"bigrams": 100, "value_embeddings": True}),
    ],
)
def test_grouped_queries_go_to_stock_classes_and_other_ideas_ship(tmp_path, architecture, switches):
    model = random_model(**switches, heads=4, kv_heads=2)
    theirs = exported(tmp_path, model)
    assert type(theirs).__name__ == architecture
    assert relative_error(theirs(IDS).logits, model(IDS)) < 1e-4
    found = theirs.generate(IDS[:1, :5], max_new_tokens=4, do_sample=False, eos_token_id=None)
    assert found[0, 5:].tolist() == model(found)[0, 4:-1].argmax(-1).tolist()


def test_own_code_handles_padding_labels_long_texts_and_saving(tmp_path):
    model = random_model(ffn="gated", tie_embeddings=True)
    theirs = exported(tmp_path, model)
    mask = torch.ones_like(IDS)
    mask[0, :9] = 0
    assert relative_error(theirs(IDS, mask).logits[0, 9:], model(IDS[:1, 9:])[0]) < 1e-4

    greedy = {"max_new_tokens": 30, "do_sample": False, "eos_token_id": None}
    batched = theirs.generate(IDS[:, :14], attention_mask=mask[:, :14], **greedy)
    alone = theirs.generate(IDS[:1, 9:14], **greedy)
    assert batched[0, 9:].tolist() == alone[0].tolist()
    ours = LanguageModel(model, bpe()).sample("The", 40, temperature=0, stride=1, stop=False)[0]
    greedy["max_new_tokens"] = 40
    assert (
        theirs.generate(torch.tensor([bpe().encode("The")]), **greedy)[0, -40:].tolist()
        == ours.token_ids
    )

    expected = model(IDS[:, :-1], IDS[:, 1:]) / IDS[:, 1:].numel()
    assert relative_error(theirs(IDS, labels=IDS).loss, expected) < 1e-5
    theirs.save_pretrained(tmp_path / "again")
    again = AutoModelForCausalLM.from_pretrained(tmp_path / "again", trust_remote_code=True)
    assert torch.equal(again(IDS).logits, theirs(IDS).logits)


def test_a_users_own_module_is_exported_with_its_code(tmp_path):
    model = custom_model(tmp_path)
    theirs = exported(tmp_path, model, trust_code=True)
    assert relative_error(theirs(IDS).logits, model(IDS)) < 1e-4
    ours = LanguageModel(model, bpe()).sample("The", 8, temperature=0, stop=False)[0]
    prompt = torch.tensor([bpe().encode("The")])
    found = theirs.generate(prompt, max_new_tokens=8, do_sample=False, eos_token_id=None)
    assert found[0, -8:].tolist() == ours.token_ids
    for file in (tmp_path / "hf").iterdir():
        assert str(tmp_path).encode() not in file.read_bytes()


def test_the_model_cards_example_runs_where_ablatory_is_not_installed(tmp_path):
    export(save_run(tmp_path / "run", random_model(ffn="gated"), bpe()), tmp_path / "hf")
    example = (tmp_path / "hf" / "README.md").read_text().split("```")[1].removeprefix("python")
    script = f"import sys; sys.modules['ablatory'] = None{example}"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path / "hf", capture_output=True
    )
    assert result.returncode == 0, result.stderr.decode()
    assert result.stdout.startswith(b"The")


def test_the_main_module_imports_every_shipped_file_as_transformers_4_needs(tmp_path):
    export(save_run(tmp_path / "run", random_model(ffn="gated"), bpe()), tmp_path / "hf")
    main = (tmp_path / "hf" / "modeling_ablatory.py").read_text()
    assert all(f"from .{file.stem} import" in main for file in tmp_path.glob("hf/ablatory_*.py"))


def test_the_model_card_keeps_names_as_text_and_paths_private(tmp_path):
    start = str(tmp_path / "secret-project")
    run = save_run(tmp_path / "<img src=x> [a](b)", random_model(), bpe(), init_from=start)
    export(run, tmp_path / "hf")
    card = (tmp_path / "hf" / "README.md").read_text()
    assert yaml.safe_load(card.split("---")[1])["pipeline_tag"] == "text-generation"
    assert r"# \<img src=x\> \[a\](b)" in card
    assert "10 of 20" in card
    assert "secret-project" not in card


def test_padding_rows_are_left_out(tmp_path):
    model = random_model(vocab_size=320)
    assert relative_error(exported(tmp_path, model)(IDS).logits, model(IDS)[..., :300]) < 1e-4


@pytest.mark.parametrize(("dtype", "name"), [("f16", "float16"), ("bfloat16", "bfloat16")])
def test_half_precision(tmp_path, dtype, name):
    model = random_model()
    theirs = exported(tmp_path, model, dtype=dtype)
    assert json.loads((tmp_path / "hf" / "config.json").read_text())["torch_dtype"] == name
    assert 0 < relative_error(theirs.float()(IDS).logits, model(IDS)) < 0.05


def test_a_gpt2_export_loads_here_again(tmp_path):
    model = random_model(bias=False, activation="relu2")
    export(save_run(tmp_path / "run", model, bpe()), tmp_path / "hf")
    again = load(tmp_path / "hf", device="cpu")
    assert relative_error(again.model(IDS), model(IDS)) < 1e-5
    assert again.tokenizer.fingerprint == bpe().fingerprint
