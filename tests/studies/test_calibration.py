"""Copies of one model, with real training and the default policy. It takes about an hour of CPU.

ABLATORY_CALIBRATION=FOLDER pytest -s tests/studies/test_calibration.py
"""

import os
import random
from itertools import product
from pathlib import Path
from statistics import median, stdev

import pytest
from scipy import stats

import ablatory

TINY = {
    "model": {"layers": 2, "heads": 2, "width": 48, "context": 32},
    "train": {"batch": 16, "steps": 250, "eval_tokens": 32768},
}
OPTIMIZERS = {"adamw": {}, "muon": {"optim.name": "muon", "optim.muon_lr_scale": 2}}
REPEATS, COPIES = 3, 6


@pytest.mark.slow
@pytest.mark.skipif("ABLATORY_CALIBRATION" not in os.environ, reason="takes about an hour")
def test_copies_that_differ_in_the_units_of_their_rate_are_not_told_apart(shared_data):
    folder, studies = Path(os.environ["ABLATORY_CALIBRATION"]), []
    cases = product(range(REPEATS), ["novels", "economics"], OPTIMIZERS)
    for number, (repeat, text, optimizer) in enumerate(cases, 1):
        if not (folder / text).exists():
            ablatory.prepare(shared_data / text, folder / text, vocab_size=512)
        name = f"{text}-{optimizer}-{repeat}"
        units = random.Random(name).sample(range(5, 33), COPIES)
        for baseline in (0, 1):  # the second study compares other pairs, mostly from the same runs
            spec = {
                "set": TINY | OPTIMIZERS[optimizer] | {"train.seed": 100 * number},
                "grid": {"optim.reference_batch": units[baseline:]},
            }
            results = ablatory.study(spec, data=folder / text, out=folder / name)
            studies.append((optimizer, results["variants"]))
        print("\nSo far:", *(figures(studies, [each]) for each in OPTIMIZERS))
    found = figures(studies, OPTIMIZERS)
    for count, total in (("false", "studies"), ("missed", "comparisons")):
        assert stats.binomtest(found[count], found[total], 0.05, "greater").pvalue > 0.05
    assert found["comparisons"] >= 100 and found["furthest apart"] <= 0.05


def figures(studies, optimizers):
    own = [variants for optimizer, variants in studies if optimizer in optimizers]
    rivals = [each for variants in own for each in variants if each["ci"]]
    gaps = [[each["delta"] for each in variants] for variants in own]
    five = [stdev(each["differences"][:5]) for each in rivals if len(each["differences"]) >= 5]
    return {
        "studies": len(own),
        "false": sum(any(v["verdict"] in ("better", "worse") for v in each) for each in own),
        "comparisons": len(rivals),
        "missed": sum(not each["ci"][0] <= 0 <= each["ci"][1] for each in rivals),
        "same": sum(each["verdict"] == "same" for each in rivals),
        "furthest apart": max((max(each) - min(each) for each in gaps), default=0),
        "interval": median([each["ci"][1] - each["delta"] for each in rivals] or [0]),
        "interval at 5 seeds": median(five or [0]) * float(stats.t.ppf(0.98, 4)) / 5**0.5,
    }
