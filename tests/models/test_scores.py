import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from mpi_ps import Auc
from mpi_ps.models.scores import CalibrationError, PrAuc, means


@given(st.integers(0, 999), st.integers(1, 7), st.sampled_from([0, 1, 6]), st.sampled_from([1e-6, 1, 1e4]))
def test_auc_in_any_parts_is_that_of_the_whole_with_ties_and_weights(seed, parts, decimals, scale):
    random = np.random.default_rng(seed)
    labels, weights = random.random(500) < 0.3, random.random(500)
    scores = (random.normal(size=500) + labels).round(decimals) * scale
    first, *others = (Auc(scores[own], labels[own], weights[own]) for own in np.array_split(range(500), parts))
    assert sum(others, first).value() == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights), abs=1e-4)


def test_one_class_alone_has_no_auc():
    assert means([{"size": 2, "loss": 3, "auc": Auc([0.1, 0.2], [1, 1])}]) == {"loss": 1.5}


def test_pr_auc_over_parts_is_the_average_precision_with_ties_and_weights():
    random = np.random.default_rng(0)
    scores = random.normal(size=3000).round(1)
    labels = random.random(3000) < 1 / (1 + np.exp(2 - scores))
    weights = random.random(3000)
    found = PrAuc(scores[:999], labels[:999], weights[:999]) + PrAuc(scores[999:], labels[999:], weights[999:])
    assert found.value() == pytest.approx(average_precision_score(labels, scores, sample_weight=weights))


def test_the_calibration_error_is_the_mean_distance_of_chances_from_what_came_true():
    first = CalibrationError(np.full(300, 0.001), np.arange(300) < 3)
    second = CalibrationError(np.full(100, 0.9), np.arange(100) < 50)
    assert (first + second).value() == pytest.approx(0.75 * 0.009 + 0.25 * 0.4)
