"""A study on generated recall data, which takes the place of documents."""

import math
from pathlib import Path

from ablatory.analysis.worth import FURTHEST
from ablatory.config.study import Study
from ablatory.data.recall import FIRST_ANSWER, write_recall
from ablatory.errors import InputError
from ablatory.studies.entries import Group, variant_requests


def recall_data(study: Study, folder: Path) -> list[Path]:
    """A dataset for each number of pairs."""
    config, drafts = study.config, [each.draft() for each in variant_requests(study).values()]
    if any(each.train.scored_from != FIRST_ANSWER for each in drafts):
        raise InputError("pairs needs the settings of the preset for it. Set `base: recall`.")
    contexts = {each.model.context for each in drafts}
    if len(contexts) > 1 or any(each.train.stride or not each.train.steps for each in drafts):
        raise InputError(
            "Recall needs one model.context for all, train.steps, and no train.stride."
        )
    longest = max(each.steps for each in drafts) * max(each.train.batch for each in drafts)
    # Equal FLOPs or time may lengthen a cheap variant, and `worth` the baseline.
    spare = (FURTHEST if config.worth else 1) * (1 if config.equal == "tokens" else 2)
    needed = math.ceil(longest * max(config.lengths) * spare)
    return [write_recall(folder / "data", pairs, min(contexts), needed) for pairs in config.pairs]


def require_one_pass(groups: list[Group]) -> None:
    """A second pass would cut the windows in new places, and so through the episodes."""
    for entry in (entry for group in groups for entry in group):
        if entry.config.steps * entry.config.tokens_per_step > 0.92 * len(entry.dataset.train):
            raise InputError(f"{entry.name} would run out of episodes. Set equal=tokens.")
