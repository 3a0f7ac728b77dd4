"""The GPT, and what your own parts may build on. docs/your-own-ideas.md explains each."""

from ablatory.model.context import Context
from ablatory.model.gpt import GPT, Block, make_part
from ablatory.model.head import OutputLayer
from ablatory.model.ideas.catalogue import IDEAS as IDEAS  # importing it registers them
from ablatory.model.layers import FFN, Attention, make_qk_norm

__all__ = [
    "FFN",
    "GPT",
    "Attention",
    "Block",
    "Context",
    "OutputLayer",
    "make_part",
    "make_qk_norm",
]
