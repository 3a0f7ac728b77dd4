"""What is held equal in a group, what is tuned, and what differs without having been asked for."""

from dataclasses import replace
from itertools import combinations
from typing import Any

from ablatory.config.axes import axis_for
from ablatory.config.schema import OPTION
from ablatory.config.study import Study
from ablatory.errors import InputError
from ablatory.model.cost import cost_of
from ablatory.studies.entries import Entry, Group, blamed_on
from ablatory.studies.matching import COUNTS, matched_sizes
from ablatory.training.effects import effective_settings, idle_keys, require_effective
from ablatory.training.request import prepared_otherwise

# These follow from other keys, or are the study's own doing.
_DERIVED = ("data.", "system.", "train.", "model.ffn_hidden", "model.vocab_size")
_DERIVED_OPTIM = ("optim.min_lr", "optim.decay_steps", "optim.warmup_steps")


def match(group: Group, study: Study) -> Group:
    """The baseline's automatic choices, size and number of tokens for every variant."""
    reference = group[0].config
    chosen, tokens = reference.settings(), reference.steps * reference.tokens_per_step

    def comparable(entry: Entry) -> Entry:
        is_rival, left = entry is not group[0], set(entry.request.open_keys)
        entry = replace(entry, decay_follows_length="optim.weight_decay" in left)
        entry = entry.changed({key: chosen[key] for key in left - {"model.ffn_hidden"}})
        if "model.ffn_hidden" in left:  # which follows the variant's own width
            entry = entry.changed({"model.ffn_hidden": entry.config.model.hidden})
        if is_rival and study.config.match != "none" and not reference.train.init_from:
            before = entry.config.settings()
            with blamed_on(entry.name):
                sizes = matched_sizes(
                    entry.config.model, reference.model, study.config, entry.own_settings
                )
            matched = {
                key: (before[key], size) for key, size in sizes.items() if size != before[key]
            }
            entry = replace(entry.changed(sizes), matched=matched)
        own = entry.config
        if study.config.match in ("active", "non_embedding"):
            count = getattr(cost_of(own.model), COUNTS[study.config.match][0])
            entry = replace(entry, matched_params=count)
        # In steps, since epochs would come out shorter where text is set aside for tuning.
        steps = own.steps if entry.sets_own_length else max(1, round(tokens / own.tokens_per_step))
        return entry.changed({"train.steps": steps})

    return [comparable(entry) for entry in group]


def with_axes(entry: Entry, study: Study) -> Entry:
    """The keys to tune, each of whose starting values must be usable and leave the size alone."""
    starts = study.starting_values(entry.name, entry.config.optim.lr)
    # An option need not have a default, and the model must be built to be counted.
    entry = entry.changed({key: values[0] for key, values in starts.items() if OPTION.match(key)})
    axes = [axis_for(key, starts[key]) for key in starts if key not in idle_keys(entry.config)]
    entry = replace(entry, axes=axes)
    first = [axis.starts[0] for axis in entry.axes]
    for index, axis in enumerate(entry.axes):
        # The search goes beyond the starting values, and one alone would show no change of size.
        for value in [*axis.starts, *[2 * max(axis.starts)] * (axis.kind == "whole")]:
            model = entry.tuned_to([*first[:index], value, *first[index + 1 :]]).config.model
            if cost_of(model).params != cost_of(entry.config.model).params:
                raise InputError(
                    f"{axis.key} changes the size of {entry.name}, so tuning it would undo the "
                    "matching. Put it in a grid."
                )
    return entry


def require_effects(entries: list[Entry], study: Study) -> None:
    """A variant's own key must have an effect on it, and a key for all on at least one."""
    for entry in entries:
        with blamed_on(entry.name):
            require_effective(study.given_to(entry.name), [entry.config])
    require_effective(study.given_to_all, [entry.config for entry in entries])


def unused_keys(entry: Entry) -> set[str]:
    """A preset's keys that did nothing here. In a file of the user's they would be refused."""
    return {*idle_keys(entry.config), *prepared_otherwise(entry.dataset, entry.config)}


def require_independent_seeds(group: Group, seeds: list[int]) -> None:
    offsets = {entry.config.train.seed_offset: entry.name for entry in group}
    for one, other in combinations(sorted(offsets), 2):
        if {seed + one for seed in seeds} & {seed + other for seed in seeds}:
            raise InputError(
                f"With train.seed_offset={other}, {offsets[other]} would reuse seeds of "
                f"{offsets[one]}, so the two would be neither paired nor independent. Give "
                "offsets that are 1000 or more apart."
            )


def unasked(entry: Entry, baseline: Entry) -> dict[str, tuple[Any, Any]]:
    """The baseline's value and the entry's, wherever they differ though neither sets the key."""
    theirs, ours = effective_settings(baseline.config), effective_settings(entry.config)
    asked = {*entry.own_settings, *baseline.own_settings, *entry.matched}
    asked |= {axis.key for axis in (*entry.axes, *baseline.axes)}
    return {
        key: (theirs[key], ours[key])
        for key in theirs
        if ours.get(key, theirs[key]) != theirs[key]
        and key not in asked
        and not key.startswith(_DERIVED + _DERIVED_OPTIM)
    }
