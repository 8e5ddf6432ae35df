import math

from mpi_ps.training.best import BestModel
from mpi_ps.training.options import Monitor
from mpi_ps.training.state import State


def follow(scores, rising, patience=None):
    state = State()
    best = BestModel(state, Monitor("score", rising, "data", patience))
    for state.step, score in enumerate(scores, 1):
        best.consider(score)
    return best


def test_the_first_of_equal_scores_stays_the_best_and_no_number_never_is():
    scores = [math.nan, 0.5, 0.7, 0.7, 0.2, math.inf]
    assert follow(scores, rising=True).step == 3
    assert follow(scores, rising=False).step == 5


def test_patience_counts_only_the_validations_since_the_best():
    assert not follow([3, 4, 2, 4], rising=False, patience=2).is_out_of_patience
    assert follow([3, 4, 2, 4, 2], rising=False, patience=2).is_out_of_patience


def test_a_score_on_other_data_is_stale():
    state = State(best=0.5, best_step=3, best_by="max score on old")
    assert BestModel(state, Monitor("score", True, "new", None)).has_stale_score
    assert not BestModel(state, Monitor("score", True, "old", None)).has_stale_score
