"""What to use in which situation, derived from the measurements alone."""

from collections.abc import Callable
from dataclasses import dataclass

from ablatory.analysis import wording
from ablatory.analysis.results import Advice, Group, Setting, Variant
from ablatory.runs.study_records import Outcome


@dataclass(frozen=True)
class _Resource:
    situation: str
    field: str
    describe: Callable[[float], str]
    noise: float
    """Relative differences below this are no reason to switch. Each is measured only once."""


TIME_NOISE = 0.05
MOST_DOUBLINGS = 10  # that an estimate from a curve may claim
_RESOURCES = (
    _Resource("Short of memory", "peak_memory_bytes", wording.memory, noise=0.05),
    _Resource(
        "Smallest model", "params", lambda count: f"{wording.compact(count)} parameters", noise=0.02
    ),
)


def advise(group: Group, variants: list[Variant], outcomes: list[Outcome]) -> list[Advice]:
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
    if all(each.seconds for each in usable) and group.metric == "val_loss":
        outcome = next(each for each in outcomes if each.entry.name == choice.name)
        rows.append(("Short of time", *_soonest(choice, usable, leaders, outcome)))
    for resource in _RESOURCES:
        if all(getattr(each, resource.field) for each in usable):
            rows.append((resource.situation, *_cheapest(resource, choice, usable, group)))
    setting = group.model_dump(include=set(Setting.model_fields))
    return [
        Advice(**setting, situation=situation, use=variant.name, why=why)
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


def _soonest(
    choice: Variant, usable: list[Variant], leaders: list[Variant], outcome: Outcome
) -> tuple[Variant, str]:
    """The variant that takes least time to reach a loss, which need not have the fastest step."""
    speeds = {v.name: v.worth and v.worth.seconds for v in usable if v.verdict != "baseline"}
    if all(speeds.values()):
        times = {each.name: 1 / (speeds.get(each.name) or 1) for each in usable}
        basis = "by the baseline's runs at other lengths"
    elif gain := outcome.late_gain():
        behind = {v.name: ((v.delta or 0) - (choice.delta or 0)) / gain for v in usable}
        times = {
            v.name: (v.seconds or 0) * 2 ** min(behind[v.name], MOST_DOUBLINGS) for v in usable
        }
        basis = "estimated from the loss curve; worth=true measures it"
    else:  # longer training is not known to close any gap
        times = {each.name: each.seconds or 0 for each in (choice, *leaders)}
        basis = "among those that cannot be told from it"
    pick = min((each for each in usable if each.name in times), key=lambda each: times[each.name])
    share = times[pick.name] / times[choice.name]
    if share * (1 + TIME_NOISE) >= 1:
        return choice, f"No variant reaches its loss over {TIME_NOISE:.0%} sooner ({basis})."
    return pick, f"It reaches a given loss in {share:.0%} of the time of {choice.name} ({basis})."


def _cheapest(
    resource: _Resource, choice: Variant, usable: list[Variant], group: Group
) -> tuple[Variant, str]:
    def amount(variant: Variant) -> float:
        return float(getattr(variant, resource.field))

    least = min(map(amount, usable))
    cheap = [each for each in usable if amount(each) <= least * (1 + resource.noise)]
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
