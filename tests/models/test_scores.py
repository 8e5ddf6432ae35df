import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from mpi_ps import Auc
from mpi_ps.models.scores import means


@given(st.integers(0, 999), st.integers(1, 7), st.sampled_from([0, 1, 6]), st.sampled_from([1e-6, 1, 1e4]))
def test_auc_in_any_parts_is_that_of_the_whole_with_ties_and_weights(seed, parts, decimals, scale):
    random = np.random.default_rng(seed)
    labels, weights = random.random(500) < 0.3, random.random(500)
    scores = (random.normal(size=500) + labels).round(decimals) * scale
    first, *others = (Auc(scores[own], labels[own], weights[own]) for own in np.array_split(range(500), parts))
    assert sum(others, first).value() == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights), abs=1e-4)


def test_one_class_alone_has_no_auc():
    assert means([{"size": 2, "loss": 3, "auc": Auc([0.1, 0.2], [1, 1])}]) == {"loss": 1.5}
