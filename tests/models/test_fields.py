import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from mpi_ps.data.batches import Batch, DataInfo
from mpi_ps.data.table.field_layout import Entries, FieldLayout, find_field_starts
from mpi_ps.models.calibration import RawOutputs
from mpi_ps.models.contract import Step
from mpi_ps.models.fields import FieldDesign, FieldNetwork

FEATURES, STARTS = 40, [0, 7, 19]
TASKS = {"two classes": (2, ["a", "b"]), "three classes": (3, ["a", "b", "c"]), "two values": (2, None)}
DESIGNS = [
    FieldDesign(16, True, 0, [40, 7]),
    FieldDesign(5, True, 2, [9]),
    FieldDesign(19, False, 1, []),
    FieldDesign(3, True, 0, []),
    FieldDesign(3, False, 0, []),
]


def example_batch(task, size):
    """Bags of any length, with repeats, and with examples that have no entry."""
    random = np.random.default_rng(0)
    outputs, classes = TASKS[task]
    offsets = np.append(0, random.integers(7, size=size).cumsum())
    entries = Entries(offsets, random.integers(FEATURES, size=offsets[-1]), random.normal(size=offsets[-1]))
    y = random.integers(outputs, size=size) if classes else random.normal(size=(size, outputs)).astype(np.float32)
    bags = FieldLayout.of_ranges(STARTS, FEATURES).bags(entries)
    batch = Batch(bags, y, np.arange(size), size, random.random(size).astype(np.float32))
    return DataInfo((FEATURES,), outputs, classes, fields=len(STARTS)), entries, batch


def random_weights(model):
    random = np.random.default_rng(1)
    return {name: random.normal(0, 0.3, param.shape).astype(np.float32) for name, param in model.params.items()}


def plain_outputs(design, weights, entries):
    size = len(entries.offsets) - 1
    bags = np.repeat(np.arange(size), np.diff(entries.offsets)), np.searchsorted(STARTS, entries.features, "right") - 1
    counts = np.zeros((size, len(STARTS), 1))
    sums = np.zeros((size, len(STARTS), weights["field_rows"].shape[1]))
    np.add.at(counts, bags, 1)
    np.add.at(sums, bags, weights["field_rows"][entries.features] * entries.values[:, None])
    vectors, linear = np.split(sums / counts.clip(1), [design.dim], axis=2)
    outputs = linear.sum(axis=1) + weights["output_bias"]
    joined = hidden = crossed = vectors.reshape(size, -1)
    if design.has_pairs:
        outputs += sum(vectors[:, i] * vectors[:, j] for i in range(3) for j in range(i)) @ weights["pairs_weight"]
    for i in range(len(design.hidden)):
        hidden = np.maximum(0, hidden @ weights[f"hidden{i}_weight"] + weights[f"hidden{i}_bias"])
    for i in range(design.crosses):
        crossed = joined * (crossed @ weights[f"cross{i}_weight"] + weights[f"cross{i}_bias"]) + crossed
    if design.hidden:
        outputs += hidden @ weights["output_weight"]
    if design.crosses:
        outputs += crossed @ weights["cross_output_weight"]
    return outputs


def plain_loss(outputs, batch, info):
    if not info.classes:
        return batch.weight @ np.square(outputs - batch.y).sum(axis=1)
    chances = softmax(np.hstack([0 * outputs, outputs]) if outputs.shape[1] == 1 else outputs, axis=1)
    return batch.weight @ -np.log(chances[np.arange(batch.size), batch.y])


def loss_and_gradient(model, weights, batch, step=None):
    pulled = weights | {"field_rows": weights["field_rows"][batch.x.rows]}
    grads = {name: np.full_like(values, np.nan) for name, values in pulled.items()}
    loss = model.gradient(pulled, batch, grads, step or Step())
    whole = np.zeros_like(weights["field_rows"])
    whole[batch.x.rows] = grads["field_rows"]
    return loss, grads | {"field_rows": whole}


@pytest.mark.parametrize("design", DESIGNS, ids=str)
@pytest.mark.parametrize("task", TASKS)
def test_the_kernel_gives_the_loss_and_slopes_of_the_formulas(task, design):
    info, entries, batch = example_batch(task, 301)
    model = FieldNetwork(info, design)
    weights = random_weights(model)
    loss, grads = loss_and_gradient(model, weights, batch)
    assert loss == pytest.approx(plain_loss(plain_outputs(design, weights, entries), batch, info), rel=1e-4)
    for name, values in weights.items():
        direction = np.random.default_rng(2).normal(size=values.shape)
        moved = (plain_outputs(design, weights | {name: values + step * direction}, entries) for step in (1e-7, -1e-7))
        above, below = (plain_loss(outputs, batch, info) for outputs in moved)
        assert np.vdot(grads[name], direction) == pytest.approx((above - below) / 2e-7, rel=2e-3, abs=2e-3), name


def test_the_gradient_under_dropout_is_that_of_the_loss_with_the_same_units_dropped():
    info, _, batch = example_batch("two values", 50)
    model = FieldNetwork(info, FieldDesign(4, False, 0, [30], dropout=0.5))
    weights = random_weights(model)
    loss, grads = loss_and_gradient(model, weights, batch)
    assert loss != loss_and_gradient(model, weights, batch, Step(number=1))[0]
    for name in ("hidden0_bias", "output_weight"):
        size = 1e-3 / np.abs(grads[name]).max()
        above, below = (
            loss_and_gradient(model, weights | {name: weights[name] + step * grads[name]}, batch)[0]
            for step in (size, -size)
        )
        assert (above - below) / (2 * size) == pytest.approx(np.vdot(grads[name], grads[name]), rel=0.02)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(0, 99))
def test_ranges_of_indices_of_which_each_row_has_one_are_found_as_fields(sizes, seed):
    starts = np.append(0, np.cumsum(sizes))
    features = np.random.default_rng(seed).integers(starts[:-1], starts[1:], (400, len(sizes)))
    assert find_field_starts(np.arange(401) * len(sizes), features.ravel()) == starts[:-1].tolist()


def test_calibration_undoes_a_known_overconfidence():
    random = np.random.default_rng(0)
    log_odds = random.normal(-1, 1.5, 50_000)
    labels = (random.random(len(log_odds)) < expit(log_odds)).astype(int)
    found = RawOutputs(4 * log_odds[:, None] + 2, Batch(None, labels, labels, len(labels))).calibration()
    assert (found.spread, found.mean) == (pytest.approx([0.25], abs=0.01), pytest.approx([-0.5], abs=0.04))

    logits = random.normal(size=(20_000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    found = RawOutputs(5 * logits, Batch(None, labels, labels, len(labels))).calibration()
    assert found.spread == pytest.approx([0.2] * 3, abs=0.01)
