"""Copies of one model, with real training and the default policy. It takes over an hour of CPU.

ABLATORY_CALIBRATION=FOLDER pytest -s tests/studies/test_calibration.py
"""

import os
import random
from itertools import product
from pathlib import Path
from statistics import fmean

import pytest
from scipy import stats

import ablatory

TINY = {
    "model": {"layers": 2, "heads": 2, "width": 48, "context": 32},
    "train": {"batch": 16, "steps": 250, "eval_tokens": 32768},
}
OPTIMIZERS = {"adamw": {}, "muon": {"optim.name": "muon", "optim.muon_lr_scale": 2}}
REPEATS, COPIES = 5, 6


@pytest.mark.slow
@pytest.mark.skipif("ABLATORY_CALIBRATION" not in os.environ, reason="takes over an hour")
def test_copies_that_differ_in_the_units_of_their_rate_are_not_told_apart(shared_data):
    folder, studies, false = Path(os.environ["ABLATORY_CALIBRATION"]), 0, 0
    comparisons, spreads, runs = [], [], []
    for repeat, text, optimizer in product(range(REPEATS), ["novels", "economics"], OPTIMIZERS):
        if not (folder / text).exists():
            ablatory.prepare(shared_data / text, folder / text, vocab_size=512)
        name, studies = f"{text}-{optimizer}-{repeat}", studies + 1
        units = random.Random(name).sample(range(5, 33), COPIES)
        spec = {
            "set": TINY | OPTIMIZERS[optimizer] | {"train.seed": 100 * studies},
            "grid": {"optim.reference_batch": units},
        }
        variants = ablatory.study(spec, data=folder / text, out=folder / name)["variants"]
        comparisons += [each for each in variants if each["verdict"] != "baseline"]
        false += any(each["verdict"] in ("better", "worse") for each in variants)
        spreads.append(max(v["delta"] for v in variants) - min(v["delta"] for v in variants))
        runs += [len(each["tuning"]) for each in variants]
        missed = sum(not each["ci"][0] <= 0 <= each["ci"][1] for each in comparisons)
        print(
            f"\nSo far: a false verdict in {false} of {studies} studies; {missed} of "
            f"{len(comparisons)} intervals miss zero; copies at most {max(spreads):.4f} nats "
            f"apart; {fmean(runs):.1f} runs a variant."
        )
    for count, total in ((false, studies), (missed, len(comparisons))):
        assert stats.binomtest(count, total, 0.05, alternative="greater").pvalue > 0.05
    assert max(spreads) <= 0.05
