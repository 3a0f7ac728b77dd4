"""What to do after a study, and its paragraph of methods."""

from ablatory.analysis import wording
from ablatory.analysis.method import describe_method
from ablatory.analysis.results import Results
from ablatory.analysis.tallies import variant_tallies
from ablatory.runs.study_records import Study

_EQUAL = {"tokens": "training tokens", "flops": "FLOPs", "time": "training time"}


def next_step(results: Results) -> str:
    verdicts = {variant.verdict for variant in results.variants}
    if not results.complete:
        return "Run the same command again to finish the study. The verdicts may change until then."
    if not results.best:
        return "Lower optim.lr, and run the study again."
    if verdicts == {"baseline"}:
        return "Add a variant to the study file, and run it again. Finished runs are kept."
    if "better" in verdicts:
        winner = next(tally.name for tally in variant_tallies(results) if tally.count("better"))
        if len(results.groups) > 1:
            return f"Start from {winner}, or see “What to use” for the setting closest to yours."
        use = next((row.use for row in results.advice), winner)
        return f"Use {use}. For a much larger model, first repeat the study with several sizes."
    if needed := [variant.seeds_needed for variant in results.variants if variant.seeds_needed]:
        return (
            f"Keep {results.baseline} for now. To settle more, run the same command again with "
            f"seeds=auto max_seeds={min(needed)}. Finished runs are kept."
        )
    if any(len(variant.seeds) == 1 for variant in results.variants):
        return "Run the same command again with seeds=auto, to get error bars."
    if "unclear" in verdicts:
        return f"Keep {results.baseline}. The ranking's notes say why some verdicts are unclear."
    if "same" in verdicts:
        return f"Keep {results.baseline}, unless a variant that is the same is faster or simpler."
    return f"Keep {results.baseline}."


def _span(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(wording.compact, (min(values), max(values)))))


def methods(study: Study, results: Results) -> str:
    """A paragraph for a paper. It holds only what the study's records say."""
    names = list(dict.fromkeys(variant.name for variant in results.variants))
    rivals = [name for name in names if name not in {group.baseline for group in results.groups}]
    subject = f"compared {wording.listed(rivals)} with" if rivals else "trained"
    texts = {each["name"]: each for group in results.groups for each in group.datasets}.values()
    corpora = "; ".join(
        f"{text['name']} ({text['train_tokens']:,} training and {text['val_tokens']:,} held-out "
        "tokens)"
        for text in texts
    )
    passes = [variant.passes for variant in results.variants if variant.passes]
    versions = wording.pairs(results.versions)
    named = "" if results.baseline.lower() == "baseline" else f", {results.baseline}"
    sentences = [
        f"We {subject} the baseline{named}"
        + (f"{',' * bool(named)} on {corpora}." if texts else "."),
        f"The models had {_span([each.params for each in results.variants])} parameters, and were "
        f"trained for {_span([each.steps for each in results.variants])} steps"
        + (f" ({_span(passes)} passes over the training text)." if passes else "."),
        f"The variants had equal {_EQUAL[results.equal]}, with {wording.MATCHED[results.match]}.",
        describe_method(results),
        f"We used {versions or 'ablatory'}"
        + (f", on {study.hardware}." if study.hardware else "."),
    ]
    return " ".join(sentences)
