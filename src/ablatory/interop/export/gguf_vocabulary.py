"""A tokenizer as llama.cpp reads it."""

import json

from gguf import GGUFWriter, TokenType

from ablatory.data.tokenizer import END_OF_TEXT, Tokenizer
from ablatory.errors import InputError

_UNSUPPORTED_BPE_OPTIONS = ("ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")


def require_exact_in_llama_cpp(tokenizer: Tokenizer) -> None:
    options = json.loads(tokenizer.to_json())["model"]
    if tokenizer.kind == "other" or any(map(options.get, _UNSUPPORTED_BPE_OPTIONS)):
        raise InputError(
            "llama.cpp could split text differently from this model's tokenizer. Export it with "
            "--format hf, or train it on data prepared with --tokenizer bpe, char or gpt2."
        )


def add_vocabulary(writer: GGUFWriter, tokenizer: Tokenizer, size: int, eot_id: int | None) -> None:
    known = [tokenizer.backend.id_to_token(index) for index in range(size)]
    types = [TokenType.UNUSED if token is None else TokenType.NORMAL for token in known]
    tokens = [token or f"[unused {index}]" for index, token in enumerate(known)]
    for index, added in tokenizer.backend.get_added_tokens_decoder().items():
        if index < size:
            types[index] = TokenType.CONTROL if added.special else TokenType.USER_DEFINED
    if tokenizer.kind == "char":
        # RWKV's tokenizer takes the longest token that matches, which here is one character.
        # Unlike the others, it does not need a token for every byte, nor one for end-of-text.
        writer.add_tokenizer_model("rwkv")
        tokens = [
            repr(token.encode())[2:-1] if kind == TokenType.NORMAL else token
            for token, kind in zip(tokens, types, strict=True)
        ]
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("qwen35" if tokenizer.keeps_marks else "gpt-2")
        merges = [" ".join(pair) for pair in json.loads(tokenizer.to_json())["model"]["merges"]]
        # llama.cpp demands a merge, and no text reaches this one.
        writer.add_token_merges(merges or [f"{END_OF_TEXT} {END_OF_TEXT}"])
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_add_bos_token(False)
    if eot_id is not None:
        writer.add_bos_token_id(eot_id)
        writer.add_eos_token_id(eot_id)
