"""`study.json`: the plan as reports and later attempts read it."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from ablatory.config.schema import Positive, SystemConfig
from ablatory.files import checked, read_json, write_json
from ablatory.model.cost import cost_of
from ablatory.privacy import without_folders
from ablatory.runs.study_records import STUDY_FORMAT_VERSION
from ablatory.runtime.provenance import command_line, versions
from ablatory.studies.entries import Entry
from ablatory.studies.plan import Plan


class _Speed(TypedDict):
    tokens_per_second: Positive
    peak_memory_bytes: float


class _Kept(BaseModel):
    """What a later attempt takes over."""

    system: SystemConfig
    speeds: dict[str, _Speed] = {}
    decisions: dict[str, Positive] = {}


def read_earlier(folder: Path) -> dict[str, Any]:
    file = folder / "study.json"
    if not file.exists():
        return {}
    return dict(checked(_Kept, read_json(file, STUDY_FORMAT_VERSION), file))


def describe(plan: Plan, entry: Entry) -> dict[str, Any]:
    runs, cost, tokenizer = plan.runs(entry), cost_of(entry.config.model), entry.dataset.tokenizer
    return {
        "name": entry.name,
        "aliases": entry.aliases,
        "data": entry.data,
        "size": entry.size,
        "params": cost.params,
        "ffn_hidden": entry.config.model.hidden,
        "flops_per_token": cost.flops_per_token,
        "steps": entry.config.steps,
        "settings": without_folders(entry.own_settings),
        "cells": without_folders(entry.cells) if plan.study.config.grid else [],
        "tokenizer": tokenizer.fingerprint if tokenizer else None,
        "lr": next((run.config.optim.lr for run in runs.by_seed.values()), None),
        "tuning": [
            {"value": v, "run": f"runs/{run.path.name}"} for v, run in runs.by_value.items()
        ],
        "tuned_value": runs.search.best if runs.search else None,
        "tuning_at_edge": bool(runs.search and runs.search.at_edge),
        "runs": {str(seed): f"runs/{run.path.name}" for seed, run in runs.by_seed.items()},
        "speed": plan.timing.speed(entry),
    }


def write_manifest(plan: Plan) -> None:
    study, config = plan.study, plan.study.config
    manifest = {
        "format_version": STUDY_FORMAT_VERSION,
        "name": study.name,
        "command": command_line(),
        "versions": versions(),
        "hardware": plan.layout.hardware,
        "system": plan.layout.system.model_dump(),
        "spec": without_folders(
            config.model_dump(exclude={"slurm"}) | {"overrides": study.overrides}
        ),
        "baseline": study.baseline,
        "margin": config.margin,
        "match": config.match,
        "equal": config.equal,
        "seeds": plan.seeds,
        "tuned_key": study.tuned_key,
        "factors": list(config.grid),
        "notes": plan.notes,
        "entries": [describe(plan, entry) for entry in plan.entries],
        "speeds": plan.timing.speeds,
        "decisions": plan.timing.decisions,
    }
    write_json(plan.folder / "study.json", manifest)
