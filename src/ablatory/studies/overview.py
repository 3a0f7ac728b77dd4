"""The plan in words, before anything trains."""

from ablatory.analysis.wording import (
    COUNTED,
    compact,
    matching_changes,
    passes,
    unasked_differences,
)
from ablatory.analysis.worth import FURTHEST
from ablatory.console import counted, duration, print_table, say, stderr
from ablatory.runtime.auto import describe_system
from ablatory.studies.progress import Progress, Trainee
from ablatory.training.feed import Feed


def _row(trainee: Trainee, with_flops: bool) -> list[str]:
    entry, config = trainee.source, trainee.source.config
    return [
        entry.label,
        f"{trainee.entry.params:,}",
        *[f"{entry.matched_params or 0:,}"] * bool(entry.matched_params),
        *[compact(trainee.entry.flops_per_token)] * with_flops,
        str(config.model.hidden),
        f"{config.steps:,}",
        passes(Feed(entry.dataset, config).passes(config.steps)),
        ", ".join(axis.key for axis in entry.axes) or "nothing",
        ", ".join(trainee.entry.aliases),
    ]


def show_plan(progress: Progress) -> None:
    plan, trainees = progress.plan, [each for group in progress.trainees for each in group]
    asked = plan.study.config
    by_model: dict[str, list[list[str]]] = {}
    for trainee in trainees:
        by_model.setdefault(trainee.source.label, []).append(_row(trainee, asked.equal == "flops"))
    rows = [  # one per model, with a value for each dataset where they differ
        [" / ".join(cell) if len(set(cell)) > 1 else cell[0] for cell in zip(*own, strict=True)]
        for own in by_model.values()
    ]
    say(f"Data: {' / '.join(dict.fromkeys(entry.data for entry in plan.entries))}")
    costs = [COUNTED.get(asked.match, "").capitalize(), "FLOPs/token" * (asked.equal == "flops")]
    header = [
        "Variant",
        "Parameters",
        *filter(None, costs),
        "FFN",
        "Steps",
        "Passes",
        "Tuned",
        "Aliases",
    ]
    print_table(header, rows, stderr)
    records = [each.entry for each in trainees]
    for sentence in matching_changes(records) + unasked_differences(records, plan.study.baseline):
        say(sentence)
    variants = counted(len(plan.study.variants), "variant")
    variants += f" in {len(plan.groups):,} settings" * (len(plan.groups) > 1)
    seeds, first = counted(len(plan.seeds), "seed"), progress.contests[0].stages[0]
    if first < len(plan.seeds):
        seeds = f"{first} seeds, and up to {len(plan.seeds)} where a comparison is undecided"
    say(f"{variants}: {counted(len(trainees), 'distinct model')}, on {seeds}.")
    if any(entry.rungs for entry in plan.entries):
        further = "" if plan.budget_seconds else f", and up to {FURTHEST} times as long if it must"
        say(f"For worth, the baseline also trains half and twice as long{further}.")
    layout = plan.layout
    groups = f", each with up to {layout.group} models in lockstep" * (layout.group > 1)
    processes = f"{layout.workers} process{'es' * (layout.workers > 1)}{groups}"
    say(f"Using {describe_system(layout.system)}; {processes}.")
    has_own_parts = any(entry.config.model.custom_parts for entry in plan.entries)
    if has_own_parts and layout.system.device.startswith("cuda") and not layout.system.cuda_graph:
        say("If your modules keep no state in Python, system.cuda_graph=true is much faster.")
    for note in plan.notes:
        say(note)
    say(_work_left(progress))


def _work_left(progress: Progress) -> str:
    work, plan = progress.work_left(), progress.plan
    if not work["runs"]:
        return "All trained."
    about = "About " * any(entry.axes for entry in plan.entries)
    sentence = (
        f"{about}{counted(work['runs'], 'run')} to train, in about {duration(work['seconds'])}."
    )
    if work["most_runs"] > work["runs"] and not plan.budget_seconds:
        most = f"{work['most_runs']:,} runs and {duration(work['most_seconds'])}"
        sentence += f" If no comparison is decided early, it takes about {most}."
    return sentence
