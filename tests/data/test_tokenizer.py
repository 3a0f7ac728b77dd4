import json
import pickle

import numpy as np
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from ablatory.data import encoding
from ablatory.data.encoding import Encoder
from ablatory.data.specimens import library_paragraphs
from ablatory.data.tokenizer import END_OF_TEXT, Tokenizer
from ablatory.errors import InputError

PIECES = [
    *" \n\t\r\x1c\x85\xa0\u3000\u180e'!",
    "  ",
    ".\n",
    "कि",
    "'s",
    " the",
    "12",
    END_OF_TEXT,
    "😀",
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=6), max_size=20).map("".join)


@pytest.fixture(scope="module", params=[False, True], ids=["gpt2-split", "marks"])
def bpe(request):
    spacing = ["a.\n\nb \n\n  b\t \n!\x1c!\x1c \xa0\xa0 \u3000\u3000x\x85\x85"] * 200
    return Tokenizer.train_bpe(library_paragraphs()[:300] + spacing, 1000, marks=request.param)


@given(texts)
def test_bpe_round_trips_and_its_byte_lengths_add_up(bpe, text):
    ids = bpe.encode(text)
    assert bpe.decode(ids) == text
    assert bpe.token_bytes()[ids].sum() == len(text.encode())
    assert bpe.eot_id not in ids


@given(texts, st.booleans())
def test_characters_round_trip_and_match_the_library(text, end_of_text):
    made = Tokenizer.from_characters(sorted(set(text + "a")), end_of_text)
    tokenizer = Tokenizer.from_json(made.to_json())
    ids = tokenizer.encode(text)
    assert (tokenizer.kind, tokenizer.decode(ids)) == ("char", text)
    assert ids == tokenizer.backend.encode(text).ids
    assert tokenizer.token_bytes()[ids].sum() == len(text.encode())


@settings(max_examples=300)
@given(st.lists(texts, max_size=3), st.sampled_from([1, 200]), st.sampled_from([0, 2]))
def test_encoding_in_words_or_pieces_gives_the_librarys_ids(bpe, batch, repeats, most_new):
    batch = [text * repeats for text in batch]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "_MOST_NEW", most_new)
        stored = Encoder(bpe, remember=True).encode(batch)
    assert [np.frombuffer(ids, "<u2").tolist() for ids in stored] == list(map(bpe.encode, batch))


def test_the_vocabulary_size_includes_end_of_text(bpe):
    assert (bpe.vocab_size, bpe.kind, bpe.decode([bpe.eot_id])) == (1000, "bpe", END_OF_TEXT)
    assert bpe.token_bytes()[bpe.eot_id] == 0
    assert bpe.eot_id not in pickle.loads(pickle.dumps(bpe)).encode(END_OF_TEXT)


def test_a_character_tokenizer_names_what_it_lacks():
    with pytest.raises(InputError, match="'c', '😀'"):
        Tokenizer.from_characters("ab").encode("abc😀")


def test_the_fingerprint_follows_the_ids_and_not_the_formatting(bpe):
    spec = json.loads(bpe.to_json())
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    spec["model"]["continuing_subword_prefix"] = ""
    spec["pre_tokenizer"]["trim_offsets"] = False
    spec["truncation"] = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    respelt = Tokenizer.from_json(json.dumps(spec, indent=3, sort_keys=True))
    assert respelt.fingerprint == bpe.fingerprint
    assert respelt.encode("the value of a name") == bpe.encode("the value of a name")
    spec["model"]["merges"].pop()
    assert Tokenizer.from_json(json.dumps(spec)).fingerprint != bpe.fingerprint


def test_byte_lengths_of_a_sentencepiece_style_tokenizer():
    pieces = ["▁", "a", "é", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocabulary, [("▁", "a")], byte_fallback=True)
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="never")
    backend.decoder = tokenizers.decoders.Metaspace()
    tokenizer, text = Tokenizer(backend), "é a 中 a"
    assert tokenizer.kind == "other"
    assert tokenizer.token_bytes()[tokenizer.encode(text)].sum() == len(text.encode())


@pytest.mark.slow
def test_transformers_loads_both_kinds(bpe, tmp_path):
    from transformers import PreTrainedTokenizerFast

    for tokenizer in (bpe, Tokenizer.from_characters("abé \n")):
        tokenizer.save(tmp_path / "tokenizer.json")
        loaded = PreTrainedTokenizerFast(tokenizer_file=str(tmp_path / "tokenizer.json"))
        assert loaded.encode("ab é\n") == tokenizer.encode("ab é\n")
        assert loaded.decode(tokenizer.encode("ab é\n")) == "ab é\n"


@pytest.mark.slow
def test_gpt2():
    tokenizer = Tokenizer.gpt2()
    assert tokenizer.encode("Hello world") == [15496, 995]
    assert (tokenizer.kind, tokenizer.vocab_size, tokenizer.eot_id) == ("bpe", 50257, 50256)


def test_a_tokenizer_that_cannot_encode_the_text_says_so():
    tokenizer = Tokenizer(tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "[UNK]")))
    with pytest.raises(InputError, match="cannot encode"):
        tokenizer.encode("b")


def test_an_id_far_beyond_the_others_is_refused(bpe, tmp_path):
    spec = json.loads(bpe.to_json())
    spec["model"]["vocab"]["stray"] = 10**9
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    with pytest.raises(InputError, match="far beyond"):
        Tokenizer.load(tmp_path)
