import math

import numpy as np
import pytest

import ablatory
from ablatory.data import recall
from ablatory.data.batches import IGNORE
from ablatory.data.dataset import Dataset
from ablatory.training.feed import Feed


@pytest.mark.parametrize(("pairs", "context"), [(8, 32), (3, 22)])
def test_every_window_holds_the_answers_to_its_own_questions(
    pairs, context, resolved, tmp_path, monkeypatch
):
    monkeypatch.setattr(recall, "FEWEST_EPISODES", 4000)
    dataset = Dataset.open(recall.write_recall(tmp_path, pairs, context, 100))
    keys = (
        f"model.context={context}",
        "train.holdout=both",
        f"train.scored_from={recall.FIRST_ANSWER}",
    )
    feed = Feed(dataset, resolved(*keys))
    for windows in (feed.held_out, feed.tuning_sample):
        assert ((windows.read(slice(None))[1] != IGNORE).sum(axis=1) == pairs).all()
    for window in np.concatenate([feed.batch_at(0, step) for step in range(20)]):
        listed = dict(window[: 2 * pairs].reshape(-1, 2).tolist())
        asked = np.flatnonzero(window >= recall.FIRST_ANSWER)
        assert {window[at - 1]: window[at] - recall.SYMBOLS for at in asked} == listed
        assert len(listed) == pairs


def test_data_is_needed_unless_it_is_generated(small_dataset, tmp_path):
    with pytest.raises(ablatory.InputError, match="Give --data"):
        ablatory.study("ffn", out=tmp_path / "a")
    with pytest.raises(ablatory.InputError, match="Leave --data out"):
        ablatory.study("recall", data=small_dataset, out=tmp_path / "a")
    with pytest.raises(ablatory.InputError, match="context of 36"):
        ablatory.study("recall", out=tmp_path / "a", overrides=["pairs=9"])


@pytest.mark.slow
def test_attention_recalls_and_a_short_convolution_does_not(tmp_path):
    settings = ["pairs=4", "seeds=1", "tune=none", "workers=1"]
    attention, conv = ablatory.study("recall", out=tmp_path, overrides=settings)["variants"]
    assert attention["name"] == "attention"
    assert attention["mean"] < 0.5 * math.log(4) < math.log(4) < conv["mean"]
