"""What to use in which situation, derived from the measurements alone."""

from collections.abc import Callable
from dataclasses import dataclass

from ablatory.analysis import wording
from ablatory.analysis.results import Advice, Group, Variant


@dataclass(frozen=True)
class _Resource:
    situation: str
    field: str
    describe: Callable[[float], str]
    noise: float
    """Relative differences below this are no reason to switch. Each is measured only once."""
    more_is_better: bool = False


_RESOURCES = (
    _Resource(
        "Short of time",
        "tokens_per_second",
        lambda speed: f"{wording.compact(speed)} tokens/s",
        noise=0.05,
        more_is_better=True,
    ),
    _Resource("Short of memory", "peak_memory_bytes", wording.memory, noise=0.05),
    _Resource(
        "Smallest model", "params", lambda count: f"{wording.compact(count)} parameters", noise=0.02
    ),
)


def advise(group: Group, variants: list[Variant]) -> list[Advice]:
    """`variants` is in rank order. One that diverged is never recommended."""
    usable = [each for each in variants if each.rank and not each.diverged_seeds]
    usable = [each for each in usable if len(each.seeds) > 1]
    usable = [each for each in usable if not each.unsteady or each.rank == 1]
    if not usable or sum(bool(each.rank) for each in variants) < 2:
        return []
    leaders = [each for each in usable if each.name in (group.best, *group.tied_with_best)]
    # Changing a design needs evidence, so a baseline that is tied with the first is kept.
    choice = next((each for each in leaders if each.verdict == "baseline"), usable[0])
    rows = [("Quality first", choice, _why_chosen(choice, leaders, group))]
    for resource in _RESOURCES:
        measured = all(getattr(each, resource.field) for each in usable)
        # Tokens of different tokenizers are different amounts of text.
        comparable = resource.field != "tokens_per_second" or group.metric == "val_loss"
        if measured and comparable:
            rows.append((resource.situation, *_cheapest(resource, choice, usable, group)))
    return [
        Advice(data=group.data, size=group.size, situation=situation, use=variant.name, why=why)
        for situation, variant, why in rows
    ]


def _why_chosen(choice: Variant, leaders: list[Variant], group: Group) -> str:
    is_leader = any(each is choice for each in leaders)
    others = [each.name for each in leaders if is_leader and each is not choice]
    if choice.verdict == "better" and choice.delta:
        why = f"{-choice.delta:.4f} {wording.UNITS[group.metric]} below {group.baseline}."
    elif choice.verdict == "baseline":
        why = "No variant is shown to beat it."
    else:
        why = "It ranks first, though it is not shown to beat the baseline."
    return f"{why} It cannot be told from {wording.listed(others)}." if others else why


def _cheapest(
    resource: _Resource, choice: Variant, usable: list[Variant], group: Group
) -> tuple[Variant, str]:
    def amount(variant: Variant) -> float:
        return float(getattr(variant, resource.field))

    def cost(variant: Variant) -> float:
        return 1 / amount(variant) if resource.more_is_better else amount(variant)

    least = min(map(cost, usable))
    cheap = [each for each in usable if cost(each) <= least * (1 + resource.noise)]
    if any(each is choice for each in cheap):
        own = resource.describe(amount(choice))
        return choice, f"{own}. No variant saves more than {resource.noise:.0%}."
    pick = cheap[0]
    saving = (
        f"{resource.describe(amount(pick))} against {resource.describe(amount(choice))} "
        f"for {choice.name}."
    )
    price = f"{wording.gap((pick.mean or 0) - (choice.mean or 0))} {wording.UNITS[group.metric]}"
    doubt = ", which may be noise" if pick.name in (group.best, *group.tied_with_best) else ""
    return pick, f"{saving} Its loss differs by {price}{doubt}."
