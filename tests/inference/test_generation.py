import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from ablatory.errors import InputError
from ablatory.inference import generation
from ablatory.inference.language_model import LanguageModel, load
from ablatory.inference.sampling import Sampler
from ablatory.inference.streaming import TextStream
from ablatory.model.kernels.lean import ONEDNN_FROM, lean

from ..interop.models import (
    AWKWARD,
    bpe,
    characters,
    custom_model,
    random_model,
    relative_error,
    save_run,
    sentencepiece,
)


@pytest.fixture(scope="module")
def model():
    return LanguageModel(random_model(), bpe())


def plain_greedy(gpt, ids, tokens):
    """nanoGPT's loop: no cache, and always the last full window."""
    ids = list(ids)
    for _ in range(tokens):
        ids.append(int(gpt(torch.tensor([ids[-gpt.config.context :]]))[0, -1].argmax()))
    return ids[-tokens:]


@pytest.mark.parametrize(
    ("positions", "norm", "ffn", "qk_norm"),
    list(
        itertools.product(["learned", "rope"], ["layer", "rms"], ["plain", "gated"], [False, True])
    ),
)
def test_cached_and_uncached_agree_past_the_context(positions, norm, ffn, qk_norm):
    gpt = random_model(positions=positions, norm=norm, ffn=ffn, qk_norm=qk_norm, dropout=0.5)
    model = LanguageModel(gpt.train(), bpe())
    options = {"seed": 1, "samples": 2, "stop": False}
    assert model.sample("The", 70, **options) == model.sample("The", 70, cache=False, **options)
    [greedy] = model.sample("The", 45, temperature=0, stride=1, stop=False)
    assert greedy.token_ids == plain_greedy(gpt, bpe().encode("The"), 45)


def test_a_module_that_mixes_positions_is_not_cached(tmp_path):
    gpt = custom_model(tmp_path)
    [greedy] = LanguageModel(gpt, bpe()).sample("The", 20, temperature=0, stop=False)
    assert greedy.token_ids == plain_greedy(gpt, bpe().encode("The"), 20)


@torch.inference_mode()
def test_the_lean_model_computes_the_same_and_keeps_hooks():
    gpt, ids = random_model(ffn_hidden=ONEDNN_FROM // 32), torch.arange(20).view(2, 10)
    assert relative_error(lean(gpt).forward(ids), gpt(ids)) < 1e-5
    gpt.blocks[0].ffn.register_forward_hook(lambda module, inputs, output: output * 0)
    assert relative_error(lean(gpt).forward(ids), gpt(ids)) < 1e-5


@pytest.mark.parametrize("options", [(1.0, 0, 1.0), (0.5, 5, 1.0), (2.0, 0, 0.6), (1.5, 8, 0.7)])
def test_tokens_are_drawn_as_transformers_would_draw_them(options):
    temperature, top_k, top_p = options
    logits = expected = 2 * torch.randn(1, 20, generator=torch.Generator().manual_seed(0))
    for step in (
        TemperatureLogitsWarper(temperature),
        TopKLogitsWarper(top_k or 20),
        TopPLogitsWarper(top_p),
    ):
        expected = step(None, expected)
    draws = [n / 5000 for n in range(5000)]
    chosen = Sampler(*options).choose(logits.expand(5000, -1), draws)
    shares, expected = torch.tensor(chosen).bincount(minlength=20) / 5000, expected[0].softmax(0)
    assert (shares - expected).abs().max() < 1e-3
    assert not shares[expected == 0].any()


@pytest.mark.parametrize("options", [{"temperature": 1e-320}, {"top_k": 1}, {"top_p": 1e-9}])
def test_extreme_options_are_greedy(model, options):
    assert model.generate("The", 20, **options) == model.generate("The", 20, temperature=0)


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(model, monkeypatch):
    three = model.sample("The", 20, seed=5, samples=3)
    assert len({sample.text for sample in three}) == 3
    assert model.generate("The", 20, seed=5) == three[0].text != model.generate("The", 20, seed=6)
    assert model.generate("The", 20, stop=False) != model.generate("The", 20, stop=False)
    monkeypatch.setattr(generation, "NUMBERS_PER_BATCH", 1)
    assert model.sample("The", 20, seed=5, samples=3) == three


def test_each_sample_stops_at_its_own_end_of_text(model):
    options = {"temperature": 100, "seed": 0, "samples": 8}
    stopped, whole = model.sample("", 200, **options), model.sample("", 200, stop=False, **options)
    assert {sample.ended for sample in stopped} == {True, False}
    for short, long in zip(stopped, whole, strict=True):
        end = [*long.token_ids, bpe().eot_id].index(bpe().eot_id)
        assert (short.token_ids, short.ended) == (long.token_ids[:end], end < 200)


@pytest.mark.parametrize("prompt", ["", AWKWARD * 9, "Ωμέγα 🦆 <|endoftext|>"])
def test_any_prompt_works(model, prompt):
    [sample] = model.sample(prompt, 5, temperature=0, stride=1, stop=False)
    assert sample.token_ids == plain_greedy(model.model, bpe().encode(prompt) or [bpe().eot_id], 5)


def test_a_character_tokenizer_names_what_it_lacks():
    model = LanguageModel(random_model(vocab_size=characters().vocab_size), characters())
    assert len(model.generate("", 10)) == 10
    with pytest.raises(InputError, match="lacks 'Ω'"):
        model.generate("The Ω")


def test_padding_ids_never_appear():
    model = LanguageModel(random_model(vocab_size=640), bpe())
    samples = model.sample("The", 100, temperature=1e6, samples=20, stop=False, seed=0)
    assert max(max(sample.token_ids) for sample in samples) == bpe().vocab_size - 1


@given(st.text().map(bpe().encode) | st.lists(st.integers(0, 299)))
def test_streamed_text_is_the_text_decoded_at_once(ids):
    stream = TextStream(bpe(), bpe().encode("🦆"))
    assert "".join([*map(stream.push, ids), stream.held_text()]) == bpe().decode(ids)


def test_streaming_keeps_the_space_that_a_decoder_drops_from_a_first_word():
    tokenizer = sentencepiece()
    stream = TextStream(tokenizer, tokenizer.encode("The"))
    assert "".join(map(stream.push, tokenizer.encode("quick fox"))) == " quick fox"


def test_a_character_is_shown_as_soon_as_it_is_whole():
    stream = TextStream(bpe(257), [])
    assert [stream.push(token) for token in bpe(257).encode("a🦆")] == ["a", "", "", "", "🦆"]


def test_the_pieces_given_to_on_text_add_up(model):
    pieces = ["", ""]

    def collect(index, text):
        pieces[index] += text

    samples = model.sample("The", 60, temperature=3, samples=2, seed=0, on_text=collect)
    assert pieces == [bpe().decode(sample.token_ids) for sample in samples]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("temperature", value) for value in (-1, math.nan, math.inf)),
        *(("top_p", value) for value in (0, 1.5, math.nan)),
        *(("samples", value) for value in (0, 10**9)),
        *(("stride", value) for value in (0, 33)),
        ("top_k", -1),
        ("tokens", -1),
        ("tokens", 2.5),
    ],
)
def test_absurd_options_are_refused_by_name(model, name, value):
    with pytest.raises(InputError, match=f"--{name.replace('_', '-')}"):
        model.sample("The", **{name: value})


def test_broken_weights_give_an_error_and_not_text():
    gpt = random_model()
    gpt.head.weight.data[7] = math.nan
    with pytest.raises(InputError, match="not a number"):
        LanguageModel(gpt, bpe()).generate("The", temperature=0)
    with pytest.raises(InputError, match="not a number"):
        LanguageModel(gpt, bpe()).score(AWKWARD)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("switches", [{}, {"positions": "rope", "norm": "rms", "qk_norm": True}])
def test_half_precision(tmp_path, dtype, switches):
    run = save_run(tmp_path, random_model(**switches), bpe())
    half, full = load(run, dtype=dtype), load(run)
    assert 0 < abs(half.score(AWKWARD).loss - full.score(AWKWARD).loss) < 0.05
    assert len(half.sample("The", 40, stop=False)[0].token_ids) == 40


@pytest.mark.parametrize("options", [{"device": "cuda:99"}, {"dtype": "int3"}, {"checkpoint": "x"}])
def test_loading_options_are_checked(tmp_path, options):
    with pytest.raises(InputError, match=next(iter(options))):
        load(save_run(tmp_path, random_model(), bpe()), **options)
