"""Scores stand beside those of a model that knows only how common each label or word is."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from support import Run


def test_classes_are_scored_beside_their_shares_in_the_training_data(fm, visits):
    fm.train(2, data__test=visits / "test.csv")
    rate = pd.read_csv(visits / "train.csv")["click"].mean()
    clicks = pd.read_csv(visits / "test.csv")["click"]
    expected = {"loss": log_loss(clicks, np.full(len(clicks), rate)), "accuracy": np.mean(clicks == round(rate))}
    scores = fm.score()
    for name, value in expected.items():
        assert scores[f"trivial_{name}"] == pytest.approx(value)
        assert fm.metrics()[-1][f"test_trivial_{name}"] == pytest.approx(value)


def test_a_run_without_other_data_scores_training_rows_once_at_its_end(fm):
    fm.train(2)
    *earlier, last = fm.metrics()
    assert last["train_loss"] < 0.8 * last["train_trivial_loss"]
    assert not any("train_loss" in record for record in earlier)


@pytest.mark.parametrize("kind", ["cslm", "rnnlm"])
def test_a_language_model_is_scored_beside_the_unigram_perplexity(tmp_path, kind):
    texts = {"train": ["a b a c", "b a", "a a d"] * 20, "valid": ["a d c", "b b a"]}
    for name, lines in texts.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(lines) + "\n")
    words = {name: " . ".join([*lines, ""]).split() for name, lines in texts.items()}
    counts = Counter(words["train"])
    expected = math.exp(np.mean([math.log(counts.total() / counts[word]) for word in words["valid"]]))
    run = Run(kind, tmp_path / "run", data__path=tmp_path / "train.txt", train__epochs=1, model__dim=4)
    run.train(2, data__valid=tmp_path / "valid.txt")
    assert run.metrics()[-1]["valid_trivial_perplexity"] == pytest.approx(expected, rel=0.01)
    assert run.score()["trivial_perplexity"] == pytest.approx(expected, rel=0.01)
