"""Config-driven PyTorch models on ragged and streamed data, with frozen weights and tables on the servers."""

import numpy as np
import pytest
from support import Run, assert_same_bits, cli

from mpi_ps.base import rng
from mpi_ps.data.batches import shuffled

torch = pytest.importorskip("torch")


@pytest.fixture
def run(tmp_path):
    own = {"model__kind": "torch_items:BagModel", "data__format": "python", "data__path": "torch_items:ragged"}
    return Run(
        "logreg", tmp_path / "run", **own, train__batch=16, train__steps=6, optimizer__kind="sgd", optimizer__lr=0.3
    )


def plain_weights(order):
    from torch_items import Bag, collate, rows

    rng.seed_globals(0, "build")
    net = Bag()
    sgd = torch.optim.SGD(net.parameters(), 0.3)
    for batch in order.reshape(-1, 16)[:6]:
        x, y = collate([rows()[i] for i in batch])
        sgd.zero_grad()
        torch.nn.functional.cross_entropy(net(**x), y).backward()
        sgd.step()
    return net.state_dict()


def test_ragged_collated_and_streamed_items_and_micro_batches_give_plain_pytorchs_weights(run):
    in_random_order = np.concatenate([shuffled(64, np.arange(64), 0, "order", epoch) for epoch in range(2)])
    cases = {
        run: in_random_order,
        run.fork("collated", data__path="torch_items:collated", train__micro_batch=3): in_random_order,
        run.fork("served", train__micro_batch=5, cluster__servers=1): in_random_order,
        run.fork("streamed", data__path="torch_items:streamed"): np.tile(np.arange(64), 2),
    }
    for case, order in cases.items():
        case.train(2)
        for name in ("table.weight", "output.weight"):
            np.testing.assert_allclose(case.arrays()[f"weights/{name}"], plain_weights(order)[name], atol=1e-5)

    # The mean size of the batch in which an example is scored.
    assert 7 <= run.metrics()[-1]["valid_batch"] <= 8
    assert 2 <= run.fork("collated").metrics()[-1]["valid_batch"] <= 3


def test_shards_and_a_table_from_the_meta_device_resume_exactly_and_frozen_weights_are_stored_once(run, tmp_path):
    run.settings |= {"data__path": "torch_items:sharded", "model__options__table_device": "meta"}
    run.settings |= {"optimizer__kind": "adam", "train__steps": 12}
    straight = run.fork("straight")
    straight.train(2)
    run.train(2, code=75, run__stop_at_step=7)
    run.train(2)
    arrays = run.arrays()
    assert_same_bits(arrays, straight.arrays())
    table = arrays["weights/table.weight"]
    assert not table[0].any() and table[1:].all()

    newest, older = (folder / "fixed.h5" for folder in run.checkpoints())
    assert newest.samefile(older)
    assert [name for name in arrays if "frozen.weight" in name] == ["weights/frozen.weight"]
    cli("export", run.dir, tmp_path / "m.npz")
    stored = torch.from_numpy(arrays["weights/frozen.weight"]).view(torch.bfloat16)
    np.testing.assert_array_equal(np.load(tmp_path / "m.npz")["frozen.weight"], stored.float())
