"""The answer in words, claiming no more than the verdicts allow, and what to be wary of."""

from collections import Counter
from collections.abc import Callable

from ablatory.analysis.looks import PLANNED_SHARE
from ablatory.analysis.results import Group, Results, Variant
from ablatory.analysis.tallies import variant_tallies
from ablatory.analysis.trends import will_it_last
from ablatory.analysis.wording import COUNTED, UNITS, listed, title, unasked_differences
from ablatory.analysis.worth import what_it_is_worth
from ablatory.console import counted

UNEQUAL_PARAMETERS = 0.02
MANY_PASSES = 4.5


def group_answer(group: Group, variants: list[Variant]) -> str:
    ranked = [variant for variant in variants if variant.rank]
    if not ranked:
        diverged = any(variant.diverged_seeds for variant in variants)
        return "Every finished run diverged." if diverged else "No run to compare has finished yet."
    best, unit = ranked[0], UNITS[group.metric]
    if len(variants) == 1:
        also = f" (also called {listed(best.aliases)})" if best.aliases else ""
        return (
            f"{best.name}{also} has a held-out loss of {best.mean:.4f} {unit}. It is the study's "
            "only model: add a variant that differs from it to get a comparison."
        )
    if len(ranked) == 1:
        return f"Only {best.name} has a result ({best.mean:.4f} {unit}), so nothing is compared."
    lowest = f"{best.name} has the lowest held-out loss"
    if any(len(variant.diverged_seeds) > len(best.diverged_seeds) for variant in ranked):
        lowest += " of the variants that " + (
            "diverged least" if best.diverged_seeds else "never diverged"
        )
    elif any(variant.unsteady for variant in ranked[1:]) and not best.unsteady:
        lowest += " of the steady variants"
    if max(len(variant.seeds) for variant in ranked) == 1:
        return f"{lowest}, but one seed gives no error bar, so there is no verdict."
    rivals = [variant for variant in variants if variant.verdict != "baseline"]
    if all(rival.verdict == "same" for rival in rivals):
        subject = f"{rivals[0].name} is" if len(rivals) == 1 else "every variant is"
        return (
            f"No difference that matters: {subject} within {group.margin:.2g} {unit} "
            f"of {group.baseline}."
        )
    tied = listed(group.tied_with_best)
    if best.verdict == "better" and best.delta and best.ci:
        lead = (
            f"{best.name} beats {group.baseline} by {-best.delta:.4f} {unit} "
            f"(95% interval {-best.ci[1]:.4f} to {-best.ci[0]:.4f})"
        )
        if tied:
            return f"{lead}, but cannot be told from {tied}."
        alone = len(rivals) > 1 and all(
            each.rank and not (each.diverged_seeds or each.unsteady) for each in variants
        )
        return f"{lead}, and is ahead of every other variant." if alone else f"{lead}."
    if better := [rival.name for rival in rivals if rival.verdict == "better"]:
        lead = f"{listed(better)} {'beats' if len(better) == 1 else 'beat'} {group.baseline}."
        return f"{lead} {lowest}, but its own gap is less certain."
    if not tied:
        if all(rival.verdict == "worse" for rival in rivals):
            subject = rivals[0].name if len(rivals) == 1 else "the closest other variant"
            closest = min(rival.delta or 0 for rival in rivals)
            return f"Keep {group.baseline}: {subject} is worse, by {closest:.4f} {unit}."
        return f"{lowest}."
    worse = [rival.name for rival in rivals if rival.verdict == "worse"]
    lead = f"No clear winner: {lowest}, but cannot be told from {tied}."
    if worse:
        lead += (
            f" {listed(worse)} {'is' if len(worse) == 1 else 'are'} worse than {group.baseline}."
        )
    return lead


def study_answer(results: Results) -> str:
    answer = results.groups[0].answer if len(results.groups) == 1 else _across_groups(results)
    answer = " ".join(
        [answer, *_of_the_leader(results), *unasked_differences(results.variants, results.baseline)]
    )
    if results.complete or not results.runs["finished"]:
        return answer
    total = sum(results.runs.values())
    return f"Unfinished, with {total - results.runs['pending']} of {total} runs done. {answer}"


def _of_the_leader(results: Results) -> list[str]:
    """What the gap of the first rival is worth, and whether it lasts."""
    if not (tallies := variant_tallies(results)):
        return []
    if len(results.groups) > 1:
        return will_it_last(results, tallies[0].name)
    leader = next(each for each in results.variants if each.verdict != "baseline")
    return [what_it_is_worth(leader)] if leader.worth else []


def _across_groups(results: Results) -> str:
    if not results.runs["finished"]:
        return "No run has finished without diverging yet."
    has_lengths = len({group.length for group in results.groups}) > 1
    settings = counted(len(results.groups), "setting") + " of dataset and size" * (not has_lengths)
    tallies = variant_tallies(results)
    if not tallies:
        return f"{results.baseline} is the only model in the {settings}, so nothing is compared."
    winners = [tally for tally in tallies if tally.count("better")]
    if not winners:
        answer = f"No variant is shown to beat {results.baseline} in any of the {settings}."
        firsts = Counter(group.best for group in results.groups if group.best)
        for name, count in firsts.most_common(1):
            share = "all" if count == len(results.groups) else count
            answer += f" {name} has the lowest loss in {share} of them."
        return answer
    leaders = [tally for tally in winners if tally.standing == winners[0].standing]
    names, most = listed([tally.name for tally in leaders]), leaders[0].count("better")
    are, beat = ("is", "beats") if len(leaders) == 1 else ("are", "each beat")
    if len(tallies) == 1:
        answer = f"{names} {beat} {results.baseline} in {most} of {settings}"
    else:
        answer = (
            f"{names} {are} among the best in {leaders[0].among_best} of {settings}, "
            f"and {beat} {results.baseline} in {most}"
        )
    if leaders[0].gaps:
        wins = (each for tally in leaders for each in tally.comparisons if each.verdict == "better")
        gains = sorted(-(each.delta or 0) for each in wins)
        span = " to ".join(dict.fromkeys(f"{gain:.4f}" for gain in (gains[0], gains[-1])))
        answer += f", by {span} {UNITS[results.groups[0].metric]}"
    if losses := [f"{t.name} is worse in {t.count('worse')}" for t in leaders if t.count("worse")]:
        answer += f"; {listed(losses)}"
    return answer + "."


def _sample_of(variant: Variant) -> str:
    """What decides which windows a sampled held-out loss scores."""
    keys = ("model.context", "train.eval_tokens")
    return repr([variant.tokenizer, *map(variant.settings.get, keys)])


def _twins(variants: list[Variant]) -> list[list[str]]:
    """Variants with the same loss on every seed that they share."""
    alike: dict[tuple[float | None, ...], list[str]] = {}
    seeds = min((len(each.seeds) for each in variants if each.seeds), default=0)
    for each in variants:
        alike.setdefault(tuple(each.val_loss[:seeds]), []).append(each.name)
    return [names for losses, names in alike.items() if losses and len(names) > 1]


def _was_raised(group: Group, variants: list[Variant]) -> bool:
    first, share = next(iter(group.looks.items()), ("0", 0.0))
    return share == PLANNED_SHARE and any(len(each.seeds) > int(first) for each in variants)


def cautions(results: Results) -> list[str]:
    several = len(results.groups) > 1

    def names(condition: Callable[[Variant], object]) -> str:
        return listed(
            [
                f"{each.name} ({title(each)})" if several else each.name
                for each in results.variants
                if condition(each)
            ]
        )

    found = []
    if not results.complete:
        found.append(
            f"The study is unfinished, with {counted(results.runs['pending'], 'run')} to go. "
            "Run the same command to continue. Until then, the verdicts may change."
        )
    if diverged := names(lambda variant: variant.diverged_seeds):
        found.append(
            f"{counted(results.runs['diverged'], 'run')} diverged, in {diverged}. A variant that "
            "diverges ranks below those that do not. Try a lower learning rate."
        )
    if at_edge := names(lambda variant: variant.tuning_at_edge):
        found.append(
            f"The best {listed(results.tuned_keys)} of {at_edge} is at the edge of the range "
            "tried, so a better one may lie beyond it."
        )
    if spread_out := names(lambda variant: variant.unsteady):
        found.append(
            f"The seeds of {spread_out} lie far wider apart than those of the other variants. Such "
            "a variant is ranked by its worst seed, and is never tied with a steady one."
        )
    if results.tuned_keys and (untuned := names(lambda v: v.seeds and not v.tuning)):
        found.append(f"The others were tuned, but not {untuned}, whose settings are as given.")
    twins = (names for _, members in results.by_group() for names in _twins(members))
    found += [
        f"{names} have identical losses on every seed. What they differ in had no effect."
        for names in dict.fromkeys(map(listed, twins))
    ]
    if any(variant.val_sampled for variant in results.variants):
        found.append("Held-out loss is a sampled estimate, from a fixed part of the split.")
        if any(len(set(map(_sample_of, members))) > 1 for _, members in results.by_group()):
            found.append(
                "Variants with another tokenizer or context are scored on another sample. Raise "
                "train.eval_tokens to score all the text."
            )
    decided = {title(v) for v in results.variants if v.verdict in ("better", "worse")}
    if len(decided) == 1 and len(results.groups) > 2:
        found.append(
            f"Only one of {len(results.groups)} settings shows a difference. Each is tested on its "
            "own, so that may be chance."
        )
    if any(group.metric == "val_bits_per_byte" for group in results.groups):
        unequal = " At equal tokens, they have read different amounts of text."
        found.append(
            "The tokenizers differ, so variants are compared in bits per byte."
            + (unequal if results.equal == "tokens" else "")
        )
    counts = ([v.matched_params or v.params for v in members] for _, members in results.by_group())
    spread = max(max(own) / min(own) - 1 for own in counts)
    if spread > UNEQUAL_PARAMETERS:
        kind = "Parameter"
        if results.variants[0].matched_params:
            kind = f"{COUNTED[results.match].capitalize()} parameter"
        found.append(
            f"{kind} counts differ by up to {spread:.0%}, so a gap may come from size alone."
        )
    if any(_was_raised(group, members) for group, members in results.by_group()):
        found.append(
            "The number of seeds was raised after a first look, which spent most of the 5% chance "
            "of error, so the intervals are wider than usual. seeds=auto avoids that."
        )
    passes = max(variant.passes or 0 for variant in results.variants)
    if passes > MANY_PASSES:
        found.append(
            f"Each training token was seen up to {passes:.0f} times. The ranking may reflect "
            "resistance to overfitting, and change with more text."
        )
    return found
