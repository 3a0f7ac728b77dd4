"""`study.json`: the plan and its progress, as reports and later attempts read them."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from ablatory.config.schema import Positive, SystemConfig
from ablatory.files import checked, read_json, write_json
from ablatory.privacy import without_folders
from ablatory.runs.study_records import STUDY_FORMAT_VERSION
from ablatory.runtime.provenance import command_line, versions
from ablatory.studies.plan import Plan
from ablatory.studies.progress import Progress


class _Speed(TypedDict):
    tokens_per_second: Positive
    peak_memory_bytes: float


class _Kept(BaseModel):
    """What a later attempt takes over."""

    system: SystemConfig
    speeds: dict[str, _Speed] = {}
    decisions: dict[str, Positive] = {}
    looks_taken: dict[str, dict[int, Positive]] = {}


def to_keep(plan: Plan) -> dict[str, Any]:
    system, timing = plan.layout.system.model_dump(), plan.timing
    return {"system": system, "speeds": timing.speeds, "decisions": timing.decisions}


def read_earlier(file: Path) -> dict[str, Any]:
    return (
        dict(checked(_Kept, read_json(file, STUDY_FORMAT_VERSION), file)) if file.exists() else {}
    )


def describe_entries(progress: Progress) -> list[dict[str, Any]]:
    plan, described = progress.plan, []
    for contest, trainees in zip(progress.contests, progress.trainees, strict=True):
        looks = [{"seeds": seeds, "share": share} for seeds, share in contest.looks.shares.items()]
        for trainee in trainees:
            entry = trainee.source
            cells = [each.own_settings for each in (entry, *entry.twins) if plan.study.config.grid]
            more = {
                "cells": without_folders(cells),
                "looks": looks,
                "speed": plan.timing.speed(entry),
            }
            described.append(trainee.described() | more)
    return described


def write_manifest(progress: Progress) -> None:
    plan, entries = progress.plan, describe_entries(progress)
    study, config = plan.study, plan.study.config
    tuned_keys = list(dict.fromkeys(axis.key for entry in plan.entries for axis in entry.axes))
    manifest = {
        "format_version": STUDY_FORMAT_VERSION,
        "name": study.name,
        "command": command_line(),
        "versions": versions(),
        "hardware": plan.layout.hardware,
        "spec": without_folders(plan.as_file),
        "baseline": study.baseline,
        "margin": config.margin,
        "match": config.match,
        "equal": config.equal,
        "seeds": max((entry["seeds"] for entry in entries), key=len),
        "staged": study.is_staged,
        "tuned_key": next(iter(tuned_keys), None),
        "tuned_keys": tuned_keys,
        "factors": list(config.grid),
        "notes": plan.notes,
        "evals": {name: {"kind": e.kind, "digest": e.digest} for name, e in plan.evals.items()},
        "entries": entries,
        **to_keep(plan),
        "looks_taken": progress.looks_taken(),
    }
    write_json(progress.folder / "study.json", manifest)
