"""`lab start`, `lab try` and `lab confirm`."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ablatory.analysis.results import Comparison
from ablatory.config.loading import Overrides, Settings, flatten, parse_overrides
from ablatory.config.study import Study, StudyConfig
from ablatory.console import say
from ablatory.data.dataset import Dataset
from ablatory.errors import AblatoryError, InputError
from ablatory.files import output_folder, user_path, write_json, write_text
from ablatory.model.custom import describe_failure
from ablatory.privacy import without_folders
from ablatory.runs.lab_records import Confirmation, Lab, Model, Try, read_lab
from ablatory.studies.entries import variant_requests
from ablatory.studies.lab import rules
from ablatory.studies.lab.arena import TrainingArena, open_arena
from ablatory.training.effects import require_effective
from ablatory.training.request import Data

_RULES = ("equal", "match", "match_by", "margin", "max_seeds", "workers", "group")
_RULES_OF_A_TRY = ("match", "match_by", "max_seeds", "workers", "group")
# Changing these would change the contest, and not the idea.
_FIXED = ("data.", "train.steps", "train.epochs", "train.seed", "train.eval_tokens")
MOST_GROWTH = 1.02


def lab_start(
    lab: str | Path, config: str | Path | None = None, *, data: Data, overrides: Overrides = None
) -> dict[str, Any]:
    """Make a lab whose first champion is a run preset or file, and tune it. Returns `lab.json`."""
    folder, typed = user_path(lab), _split(overrides, (*_RULES, "tune"))
    spec = {"base": str(config or "modern"), "variants": {"start": {}}}
    study = Study(spec, typed[0] | typed[1] | {"train.held_out_part": "open"})
    draft = variant_requests(study)[None, "start"].draft()
    asked = hashlib.sha256(repr(sorted(study.as_file({}).items())).encode()).hexdigest()[:12]
    with output_folder(folder, "lab"):
        if (folder / "lab.json").exists():
            state = read_lab(folder)
            if state.asked != asked or not _is_same_data(state, data):
                raise InputError(f"{folder} is a lab with another start. Give a new folder.")
        else:
            sources = {key: match[0] for key, match in draft.user_code.items() if match["file"]}
            with open_arena(study, data, folder) as arena:
                say("Tuning the starting model.")
                champion = rules.settle_champion(arena, kept=0).contenders[0]
                if not champion.outcome().scored:
                    raise AblatoryError("The starting model diverged. Lower optim.lr.")
                model = arena.last_as_model(champion.search.recommended(), sources)
                entry = arena.plan.entries[0]
            path, home = entry.dataset.path.resolve(), folder.resolve()
            state = Lab(
                asked=asked,
                rules=study.config.model_dump(include=set(_RULES), exclude_unset=True),
                data=str(path.relative_to(home) if path.is_relative_to(home) else path),
                data_name=entry.data,
                fingerprint=entry.dataset.fingerprint,
                start=model,
                champion=model,
            )
            _save(state, folder)
        _train_champion(state, folder)
    return state.model_dump()


def lab_try(
    lab: str | Path,
    overrides: Overrides = None,
    *,
    name: str | None = None,
    keep_cheaper: bool = False,
) -> dict[str, Any]:
    """Compare the champion, changed, with the champion. Returns the try's entry in the ledger.

    With no changes, the user's files are tested as they are now. `keep_cheaper` also keeps an idea
    that is `same`, if it is faster or smaller.
    """
    own_rules, typed = _split(overrides, (*_RULES_OF_A_TRY, "tune"))
    changes = flatten(typed)
    if fixed := [key for key in changes if key.startswith(_FIXED)]:
        raise InputError(f"{fixed[0]} is fixed when a lab starts, so that its tries compare.")
    with _opened(lab) as (folder, state):
        changes = changes or dict(state.champion.sources)
        if not changes:
            raise InputError("There is nothing to try. Give a change, such as model.ffn=gated.")
        study = _study(state, folder, changes, own_rules)
        draft = variant_requests(study)[None, "challenger"].draft()
        sources = {
            key: match[0] if key in changes else state.champion.sources[key]
            for key, match in draft.user_code.items()
            if match["file"]
        }
        shown = without_folders(changes)
        label = name or " ".join(f"{key}={value}" for key, value in shown.items())
        blank = Try(
            number=len(state.tries) + 1, name=label, changes=shown, decision="discard", reason=""
        )
        data, champion = _dataset(state, folder), state.champion
        try:
            with open_arena(study, data, folder) as arena:
                entry, champion = _attempt(arena, state, blank, sources, keep_cheaper)
        except OSError:
            raise  # a full disk is no fault of the idea's
        except Exception as error:
            cause = str(error) if isinstance(error, AblatoryError) else describe_failure(error)
            entry = blank.model_copy(update={"reason": f"It failed: {without_folders(cause)}"})
        if entry.number > len(state.tries):
            state = state.model_copy(update={"tries": [*state.tries, entry], "champion": champion})
            _save(state, folder)
        runs = entry.runs + (_train_champion(state, folder) if entry.decision == "keep" else 0)
    return entry.model_dump() | {"runs": runs}


def lab_confirm(lab: str | Path) -> dict[str, Any]:
    """Compare the champion with the starting model, on the sealed text and on fresh seeds."""
    with _opened(lab) as (folder, state):
        place: dict[str, Any] = {"after_try": len(state.tries), "kept": state.kept}
        if not state.kept:  # and so the text stays sealed
            return Confirmation(verdict="same", delta=0.0, ci=[0.0, 0.0], **place).model_dump()
        if state.confirmations and state.confirmations[-1].kept == state.kept:
            return state.confirmations[-1].model_dump() | {"runs": 0}
        with open_arena(_confirming(state, folder), _dataset(state, folder), folder) as arena:
            comparison = rules.confirm(arena, len(state.confirmations))
        result = Confirmation(**_finding(comparison, arena), **place)
        _save(state.model_copy(update={"confirmations": [*state.confirmations, result]}), folder)
    return result.model_dump()


def _attempt(
    arena: TrainingArena, state: Lab, blank: Try, sources: dict[str, str], keep_cheaper: bool
) -> tuple[Try, Model]:
    """The ledger's entry, which may be an earlier one, and the champion after it."""
    champion, challenger = arena.plan.entries[0], arena.plan.entries[-1]
    asked = arena.plan.study.config
    require_effective(blank.changes, [challenger.config])
    identity = challenger.run_id(f"{state.kept} {challenger.axes} {keep_cheaper} {asked.max_seeds}")
    earlier = [each for each in state.tries if each.identity == identity]
    if is_unchanged := challenger.run_id() == champion.run_id():
        promoted = [each for each in state.tries if each.decision == "keep"][-1:]
        earlier += [each for each in promoted if each.changes == blank.changes]
    if earlier:
        return earlier[0].model_copy(update={"runs": 0}), state.champion
    if is_unchanged:
        same = {"verdict": "same", "delta": 0.0, "ci": [0.0, 0.0], "identity": identity}
        return blank.model_copy(update=same | {"reason": "It changes nothing."}), state.champion
    if asked.match == "params" and challenger.params > MOST_GROWTH * champion.params:
        raise InputError(
            f"It has {challenger.params:,} parameters against {champion.params:,}, and could win "
            "by size alone. Add match=none to allow that."
        )
    judged = sum(each.judged for each in state.tries)
    ruling = rules.rule_on(arena, state.kept, judged, keep_cheaper and arena.last_is_cheaper())
    outcome = {"decision": "keep" if ruling.keep else "discard", "reason": ruling.reason}
    found = _finding(ruling.comparison, arena) | {"judged": ruling.judged, "identity": identity}
    entry = blank.model_copy(update=found | outcome)
    if not ruling.keep:
        return entry, state.champion
    model = arena.last_as_model(ruling.contest.contenders[-1].search.recommended(), sources)
    # A key that this try fixed is tuned again from its new value.
    tune = {a.key: a.starts_around(challenger.config.settings()[a.key]) for a in champion.axes}
    return entry, model.model_copy(update={"tune": tune | model.tune})


def _finding(comparison: Comparison, arena: TrainingArena) -> dict[str, Any]:
    found = comparison.model_dump(include={"verdict", "delta", "ci"})
    return found | {"seeds": len(comparison.paired_seeds), "runs": arena.runs}


def _split(overrides: Overrides, allowed: tuple[str, ...]) -> tuple[Settings, Settings]:
    """The study keys, and the run keys."""
    typed = parse_overrides(overrides)
    own = {k: v for k, v in typed.items() if k.partition(".")[0] in StudyConfig.model_fields}
    if refused := [key for key in own if key.partition(".")[0] not in allowed]:
        raise InputError(f"{refused[0]} cannot be set here. These can: {', '.join(allowed)}.")
    return own, {key: value for key, value in typed.items() if key not in own}


def _study(state: Lab, folder: Path, changes: Settings, own_rules: Mapping[str, Any]) -> Study:
    """The champion and, if there are changes, its challenger. Both start from its tuned values."""
    model = state.champion
    variants: dict[str, Settings] = {"champion": {"tune": model.tune or "none"}}
    tuning = {key: value for key, value in own_rules.items() if key.startswith("tune")}
    if changes:
        asked = Study({"variants": {"any": {}}}, tuning).config.tune
        tune = {key: values for key, values in model.tune.items() if key not in changes}
        tune |= asked if isinstance(asked, dict) else {}
        variants["challenger"] = changes | {"tune": tune if tune and asked != "none" else "none"}
    spec = {"base": "none", "tune": "none", "set": flatten(model.settings, folder)}
    others = {key: value for key, value in own_rules.items() if key not in tuning}
    return Study(state.rules | spec | {"variants": variants}, others, stored=True)


def _confirming(state: Lab, folder: Path) -> Study:
    """The start and the champion as they are, with nothing matched or tuned again."""
    start, champion = (flatten(each.settings, folder) for each in (state.start, state.champion))
    own = {
        key: champion.get(key) for key in start | champion if start.get(key) != champion.get(key)
    }
    spec = {
        "base": "none",
        "set": start | {"train.held_out_part": "sealed"},
        "variants": {"start": {}, "champion": own | {"train.steps": champion["train.steps"]}},
        "match": "none",
        "tune": "none",
        "seeds": rules.CONFIRMING_SEEDS,
    }
    kept = {key: state.rules[key] for key in state.rules.keys() & {"margin", "workers", "group"}}
    return Study(spec | kept, stored=True)


def _train_champion(state: Lab, folder: Path) -> int:
    """Now, so that a try pays for its challenger alone."""
    study = _study(state, folder, {}, {})
    with open_arena(study, _dataset(state, folder), folder) as arena:
        rules.settle_champion(arena, state.kept)
    return arena.runs


@contextmanager
def _opened(lab: str | Path) -> Iterator[tuple[Path, Lab]]:
    folder = user_path(lab)
    if not (folder / "lab.json").is_file():
        raise InputError(f"{folder} is not a lab yet. Make one with `ablatory lab start`.")
    with output_folder(folder, "lab"):
        yield folder, read_lab(folder)


def _is_same_data(state: Lab, data: Data) -> bool:
    if isinstance(data, Dataset) or Dataset.is_dataset(user_path(data)):
        dataset = data if isinstance(data, Dataset) else Dataset.open(user_path(data))
        return dataset.fingerprint == state.fingerprint
    return user_path(data).resolve().name == state.data_name


def _dataset(state: Lab, folder: Path) -> Dataset:
    dataset = Dataset.open(folder / state.data)
    if dataset.fingerprint != state.fingerprint:
        raise InputError(f"{dataset.path} has changed since the lab started. Restore it.")
    return dataset


def _save(state: Lab, folder: Path) -> None:
    write_json(folder / "lab.json", state.model_dump())
    left_out = ["train.held_out_part", *state.champion.idle]
    settings = {key: value for key, value in state.champion.settings.items() if key not in left_out}
    write_text(folder / "champion.yaml", yaml.safe_dump(settings, allow_unicode=True))
