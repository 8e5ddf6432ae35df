"""The sparse engine takes the general step's steps, on any layout of workers and servers."""

import numpy as np
import pytest
from support import assert_same_bits, errors, train_in_turn

LAYOUTS = {
    "one node": {},
    "a node for each rank": {"cluster__ranks_per_node": 1},
    "nodes of two ranks and of one": {"cluster__ranks_per_node": 2},
    "servers on the workers' node": {"cluster__servers": 2},
    "a node that works and serves": {"cluster__servers": 3, "cluster__ranks_per_node": 3},
    "one server on each node": {"cluster__servers": 2, "cluster__ranks_per_node": 2},
    "general steps on teams": {"cluster__update_log": "memory", "cluster__ranks_per_node": 2},
}
GENERAL = {"cluster__update_log": "memory"}


def assert_same_run(run, reference):
    found = run.arrays()
    assert found.keys() == reference.arrays().keys()
    for name, expected in reference.arrays().items():
        np.testing.assert_allclose(found[name], expected, rtol=2e-4, atol=2e-4, err_msg=f"{run.dir.name}: {name}")
    for name in ("loss", "samples", "test_loss", "test_auc"):
        assert run.metrics()[-1][name] == pytest.approx(reference.metrics()[-1][name], rel=1e-3), run.dir.name


@pytest.mark.mpi
def test_every_layout_gives_one_ranks_model_also_with_clipping_and_frozen_parameters(fm, visits):
    fm.settings |= {"train__epochs": 1, "optimizer__lr": 0.05, "data__test": visits / "test.csv", "train__batch": 111}
    variants = [
        {},
        {"optimizer__clip_norm": 0.05, "model__params__weight__frozen": True, "model__rank": 3},
        {"optimizer__clip_norm": 0.05, "model__params__factors__frozen": True, "model__params__bias__frozen": True},
    ]
    references = [fm.fork(f"reference {i}", **variant, **GENERAL) for i, variant in enumerate(variants)]
    train_in_turn(0, *(run.words() for run in references))
    pairs = [
        (fm.fork(f"{name} {i}", **variant, **layout), references[i])
        for name, layout in LAYOUTS.items()
        for i, variant in enumerate(variants)
        if i == 0 or name == "a node that works and serves"
    ]
    log = train_in_turn(5, *(run.words() for run, _ in pairs)).err
    assert log.count("compiled steps, in which") == len(pairs) - 1
    for run, reference in pairs:
        assert_same_run(run, reference)


def test_a_stop_between_nodes_changes_no_bit_and_no_weight_travels(logreg):
    logreg.settings |= {"cluster__ranks_per_node": 2, "data__valid_share": 0.2}
    stopped = logreg.fork("stopped")
    train_in_turn(4, logreg.words(), stopped.words(run__stop_at_step=37), stopped.words())
    assert_same_bits(stopped.arrays(), logreg.arrays())
    last = logreg.metrics()[-1]
    sent = sum(record["bytes_sent"] for record in logreg.metrics())
    entries_and_sums = 4 * 12 / 2 + 2 * 4
    assert entries_and_sums < sent / last["samples"] < 2 * entries_and_sums


def test_divergence_on_a_server_names_the_parameter_and_keeps_the_checkpoint(logreg):
    logreg.settings |= {"optimizer__kind": "sgd", "data__task": "regression", "cluster__servers": 1}
    logreg.train(2, code=75, run__stop_at_step=10, optimizer__lr=0.01)
    before = logreg.arrays()
    [message] = errors(logreg.train(2, code=70, optimizer__lr=1e30))
    assert "became NaN or infinite at step 12" in message
    assert_same_bits(logreg.arrays(), before)
