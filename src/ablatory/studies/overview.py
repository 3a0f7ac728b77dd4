"""The plan in words, before anything trains."""

from ablatory.analysis.wording import matching_changes, unasked_differences
from ablatory.console import counted, duration, print_table, say, stderr
from ablatory.runtime.auto import describe_system
from ablatory.studies.progress import Progress, Trainee


def _row(trainee: Trainee) -> list[str]:
    entry, config = trainee.source, trainee.source.config
    return [
        entry.label,
        f"{trainee.entry.params:,}",
        str(config.model.hidden),
        f"{config.steps:,}",
        f"{config.steps * config.tokens_per_step / len(entry.dataset.train):.2f}",
        ", ".join(axis.key for axis in entry.axes) or "nothing",
        ", ".join(trainee.entry.aliases),
    ]


def show_plan(progress: Progress) -> None:
    plan, trainees = progress.plan, [each for group in progress.trainees for each in group]
    by_model: dict[str, list[list[str]]] = {}
    for trainee in trainees:
        by_model.setdefault(trainee.source.label, []).append(_row(trainee))
    rows = [  # one per model, with a value for each dataset where they differ
        [" / ".join(cell) if len(set(cell)) > 1 else cell[0] for cell in zip(*own, strict=True)]
        for own in by_model.values()
    ]
    say(f"Data: {' / '.join(dict.fromkeys(entry.data for entry in plan.entries))}")
    header = ["Variant", "Parameters", "FFN", "Steps", "Passes", "Tuned", "Aliases"]
    print_table(header, rows, stderr)
    records = [each.entry for each in trainees]
    for sentence in matching_changes(records) + unasked_differences(records, plan.study.baseline):
        say(sentence)
    cells = sum(1 + len(entry.twins) for entry in plan.entries)
    seeds, first = counted(len(plan.seeds), "seed"), progress.contests[0].stages[0]
    if first < len(plan.seeds):
        seeds = f"{first} seeds, and up to {len(plan.seeds)} where a comparison is undecided"
    say(f"{counted(cells, 'cell')}: {counted(len(trainees), 'distinct model')}, on {seeds}.")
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
