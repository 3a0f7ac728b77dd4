"""From logits to the next token."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ablatory.errors import InputError
from ablatory.runtime.options import NOT_A_NUMBER, require_count


@dataclass(frozen=True)
class Sampler:
    """Temperature, then top-k, then top-p, as `transformers` orders them."""

    temperature: float = 0.8
    top_k: int | None = None
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise InputError(
                f"--temperature must be 0 (greedy) or a positive number, not {self.temperature}."
            )
        if not 0 < self.top_p <= 1:
            raise InputError(f"--top-p must be above 0 and at most 1 (off), not {self.top_p}.")
        if self.top_k is not None:
            require_count("--top-k", self.top_k, least=0)

    def choose(self, logits: Tensor, draws: list[float]) -> list[int]:
        """One id per row of logits [B, vocabulary], given a uniform draw in [0, 1) for each."""
        best, ids = logits.max(-1, keepdim=True)
        if not math.isfinite(best.sum(dtype=torch.float32)):
            raise InputError(NOT_A_NUMBER)
        if self.temperature == 0:
            return list(ids.view(-1).tolist())
        # Subtracting the best first keeps the smallest temperatures finite.
        odds = (logits - best).cpu().double().div_(self.temperature).exp_()
        order = None
        if self.top_k or self.top_p < 1:
            odds, order = odds.topk(min(self.top_k or odds.shape[1], odds.shape[1]))
        cumulative = odds.cumsum(-1)
        total = cumulative[:, -1:].contiguous()
        if self.top_p < 1:  # the fewest tokens whose share reaches top_p
            total = cumulative.gather(1, torch.searchsorted(cumulative, total * self.top_p))
        point = total * torch.tensor(draws, dtype=torch.float64)[:, None]
        rank = torch.searchsorted(cumulative, point, right=True)
        return list((rank if order is None else order.gather(1, rank)).view(-1).tolist())
