"""Replicas that take local steps."""

import numpy as np
import pytest
from support import Run, assert_same_bits, train_in_turn

import mpi_ps
from mpi_ps.engines.replicated import Cycle

LOCAL = {"cluster__consistency": "local", "cluster__local_steps": 2}


def stopped_and_whole(run, ranks, stop):
    """Trains the run in one job, and a copy of it in two."""
    stopped = run.fork("stopped")
    train_in_turn(ranks, run.words(), stopped.words(run__stop_at_step=stop), stopped.words())
    assert len(stopped.checkpoints()) == 2
    assert_same_bits(stopped.arrays(), run.arrays())
    assert all(rank["samples"] for rank in run.status()["ranks"])


@pytest.mark.mpi
def test_each_example_is_seen_once_and_equal_changes_count_once(tmp_path):
    """Every update adds 1 to w. Each of the three replicas takes 16 of the 48 steps."""
    np.savez(tmp_path / "d.npz", x_train=np.zeros((34, 1)), x_valid=np.zeros((5, 1)))
    settings = {"model__kind": "plugins:Counting", "model__options__folder": tmp_path, "data__task": "unlabelled"}
    settings |= {"optimizer__kind": "sgd", "optimizer__lr": 1, "train__batch": 3, "train__epochs": 4}
    run = Run("logreg", tmp_path / "run", data__path=tmp_path / "d.npz", **settings, **LOCAL)
    run.train(5, cluster__ranks_per_node=2)
    lines = [line.split() for path in tmp_path.glob("seen-*") for line in path.read_text().splitlines()]
    assert sorted((int(step) // 12, int(i)) for step, _, *seen in lines for i in seen) == list(np.ndindex(4, 34))
    assert run.arrays()["weights/w"].tolist() == [16]
    assert run.metrics()[-1]["valid_loss"] == 2


def test_a_perceptron_learns_and_a_stop_changes_no_bit(mlp):
    run = mlp.fork("whole", **LOCAL, cluster__ranks_per_node=2, model__hidden="[3400, 8]", model__dropout=0.1)
    stopped_and_whole(run, ranks=4, stop=37)
    assert run.metrics()[-1]["test_accuracy"] == run.score("--data", run.settings["data__path"])["accuracy"] > 0.93
    moments = [run.arrays()[f"{prefix}optimizer/output_weight/mean"] for prefix in ("", "replicas/1/")]
    assert not np.array_equal(*moments)


def test_a_language_model_moves_between_one_node_and_replicas(cslm):
    cslm.settings |= {"train__epochs": 8}
    cslm.train(code=75, run__stop_at_step=21)
    cslm.train(3, code=75, **LOCAL, cluster__ranks_per_node=1, run__stop_at_step=170)
    assert cslm.status()["step"] == 192
    cslm.train(2)
    assert cslm.metrics()[-1]["valid_perplexity"] < 1.1 * (12 * 2**6) ** (1 / 8)


@pytest.mark.parametrize(("kind", "mode"), [("word2vec", "cbow"), ("fasttext", "skipgram")])
def test_word_models_train_on_every_node_and_a_stop_changes_no_bit(request, kind, mode):
    settings = {"model__mode": mode, "cluster__ranks_per_node": 2, "train__epochs": 8, "model__dim": 21}
    run = request.getfixturevalue(kind).fork("whole", **settings)
    stopped_and_whole(run, ranks=4, stop=37)
    model = mpi_ps.load(run.dir)
    assert all(model.neighbours(word, 1)[0][0][0] == word[0] for word in model)


def test_common_rows_are_merged_more_often_and_all_at_the_end_of_a_cycle():
    cycle = Cycle(replicas=2, local_steps=3, rounds=4, favours_common_rows=True)
    assert [cycle.share_after(round_) for round_ in range(8)] == [1 / 16, 1 / 4, 1 / 16, 1] * 2
