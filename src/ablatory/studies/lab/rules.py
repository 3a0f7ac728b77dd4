"""Whether a challenger is kept: a glance, a screen on the champion's seeds, and fresh seeds.

Only the last step can keep an idea. Its seeds have decided nothing before, so neither a lucky
champion nor a challenger that was picked for its luck can sway it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from ablatory.analysis.looks import Looks
from ablatory.analysis.results import Comparison
from ablatory.config.study import MOST_SEEDS
from ablatory.studies.policy import FAR, Contest, Wanted, tune

CONFIRMING_SEEDS = 8
_SCREEN, _JUDGE, _CONFIRM = range(3)


class Arena(Protocol):
    """The champion and a challenger, and a way to train them."""

    def contest(self, seed_offset: int) -> Contest:
        """A new contest, on seeds that start so far from the lab's first."""

    def finish(self, work: Iterator[list[Wanted]]) -> None:
        """Train whatever `work` waits for."""


@dataclass(frozen=True)
class Ruling:
    comparison: Comparison
    keep: bool
    reason: str
    contest: Contest
    judged: bool = False


def _seed_offset(purpose: int, number: int) -> int:
    return (3 * number + purpose) * MOST_SEEDS


def settle_champion(arena: Arena, kept: int) -> Contest:
    """Each champion has new seeds, since it may owe its place to those that it won on."""
    contest = arena.contest(_seed_offset(_SCREEN, kept))
    arena.finish(tune(contest.contenders[:1]))
    return contest


def rule_on(arena: Arena, kept: int, judged: int, same_will_do: bool = False) -> Ruling:
    """`kept` and `judged` count the earlier tries that were kept, and that had fresh seeds."""
    screen = settle_champion(arena, kept)
    if hopeless := _glance(arena, screen):
        return hopeless
    wanted = ("better", "same") if same_will_do else ("better",)
    comparison = _play(arena, screen, same_will_do)
    if comparison.verdict not in wanted:
        return Ruling(comparison, False, _why_not(comparison), screen)
    fresh = arena.contest(_seed_offset(_JUDGE, judged))
    # A false keep errs on one side only, so the chances of all tries add up to 5% at most.
    fresh.family = math.ceil((judged + 2) * (judged + 3) / 4)
    comparison = _play(arena, fresh, same_will_do)
    if comparison.verdict not in wanted:
        return Ruling(comparison, False, "Its lead did not hold on fresh seeds.", fresh, True)
    reason = "It is better" if comparison.verdict == "better" else "It is as good, and cheaper"
    return Ruling(comparison, True, f"{reason}, on fresh seeds too.", fresh, True)


def confirm(arena: Arena, earlier: int) -> Comparison:
    """The champion against the start. The confirmations of a lab share one 5% chance of error."""
    contest = arena.contest(_seed_offset(_CONFIRM, earlier))
    contest.looks = Looks({len(contest.seeds): 1 / ((earlier + 1) * (earlier + 2))})
    arena.finish(contest.wanted())
    return contest.comparisons()[0]


def _glance(arena: Arena, contest: Contest) -> Ruling | None:
    """On one seed, a challenger that is far behind at every rate needs no more."""
    (champion, challenger), seed = contest.contenders, contest.seeds[0]
    theirs = champion.search.chosen[seed]
    to_beat = (champion.search.loss_of(theirs) or 0.0) + FAR
    arena.finish(challenger.claimed(challenger.search.glance(seed, to_beat)))
    if not (trial := challenger.search.best_if_hopeless(seed, to_beat)):
        return None
    own, reference = challenger.result(trial), champion.result(theirs)
    assert own and reference
    where = " at every rate" * bool(trial.values)
    if own.val_loss is None or reference.val_loss is None:
        return Ruling(Comparison(verdict="worse"), False, f"It diverged{where}.", contest)
    gap = Comparison(verdict="worse", delta=own.val_loss - reference.val_loss, paired_seeds=[seed])
    return Ruling(gap, False, f"It is far behind{where}, on the first seed.", contest)


def _play(arena: Arena, contest: Contest, same_will_do: bool) -> Comparison:
    if not same_will_do:  # once a gain that matters is ruled out, `same` or `worse` is all one
        contest.is_moot = lambda each: each.ci is not None and each.ci[0] > -contest.margin
    arena.finish(contest.wanted())
    return contest.comparisons()[0]


def _why_not(comparison: Comparison) -> str:
    if comparison.verdict != "unclear":
        return {"worse": "It is worse.", "same": "It is the same."}[comparison.verdict]
    if comparison.reason and not comparison.reason.endswith("choose by cost"):
        return f"No verdict: {comparison.reason}."
    return "It is not shown to be better."
