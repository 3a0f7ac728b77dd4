"""How a study reached its verdicts, in sentences that can go into a paper."""

from ablatory.analysis.results import Results
from ablatory.analysis.wording import seeds_used


def describe_method(results: Results) -> str:
    sentences = []
    keys = " and ".join(results.tuned_keys)
    if any(point.seed is not None for variant in results.variants for point in variant.tuning):
        sentences.append(
            f"We tuned {keys} anew for every variant and seed, on a logarithmic grid whose offset "
            "differed between seeds. Each seed's run was chosen by its loss on a slice of the "
            "training text that no run trained on, and was then scored on the held-out text."
        )
    elif keys:
        sentences.append(
            f"We tuned {keys} once for each variant, on a separate seed and on a slice of the "
            "training text. The intervals do not cover the luck of that choice."
        )
    sentences.append(
        f"Each variant was compared with {results.baseline} at the end of training, by a two-sided "
        f"t-test on {seeds_used(results)}, with Holm's correction for the number of variants."
    )
    looks = max((list(group.looks) for group in results.groups), key=len)
    if len(looks) > 1:
        reached = [count for count in looks if int(count) <= len(results.seeds)]
        sentences.append(
            f"Seeds were added in stages (to {', '.join(reached)}) where a comparison was "
            "undecided. An alpha-spending rule held the chance of any false verdict, over all "
            "stages, to 5%, and widened the 95% intervals accordingly."
        )
    elif looks:
        sentences.append(
            f"The test spent {results.groups[0].looks[looks[0]]:.0%} of its 5% chance of error, "
            "and kept the rest in case seeds were added."
        )
    if any(variant.text_error is not None for variant in results.variants) and looks:
        sentences.append(
            "The standard error includes the variation of each difference across blocks of the "
            "held-out text."
        )
    sentences.append(
        f"A variant counts as the same when its whole interval lies within {results.margin:g} nats "
        "of the baseline."
    )
    return " ".join(sentences)
