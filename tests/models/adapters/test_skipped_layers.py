"""A parameter whose gradient is None in a step is passed over, as torch.optim does."""

import numpy as np
import pytest
from support import python

from mpi_ps.base import rng
from mpi_ps.checkpoint.reader import open_run
from mpi_ps.data.batches import shuffled
from mpi_ps.workflows.evaluate import replay_log

torch = pytest.importorskip("torch")

# Name: (optimiser, cluster). One program trains them all, since importing PyTorch takes longer than training.
ON_TWO_RANKS = {
    "shared memory": ("adamw", {"update_log": "disk"}),
    "two nodes": ("adamw", {"ranks_per_node": 1, "update_log": "disk"}),
    "a server": ("momentum", {"servers": 1}),
    "a server and asynchrony": ("adamw", {"topology": "downpour"}),
}
WITHOUT_SYNCHRONY = {
    "lock-free": ("adamw", {"topology": "hogwild"}),
    "averaging": ("adamw", {"consistency": "averaging", "sync_every": 1}),
    "two workers and asynchrony": ("adamw", {"consistency": "async"}),
}
TRAIN = """
import sys
import mpi_ps

for name, (optimizer, cluster) in {jobs}.items():
    config = {{
        "run": {{"dir": sys.argv[1] + "/" + name}},
        "data": {{"format": "python", "path": "torch_plugins:plain"}},
        "model": {{"kind": "torch_plugins:Branched", "params": {{"*": {{"decay_scale": 1}}}}}},
        "train": {{"epochs": 1, "batch": 16}},
        "optimizer": {{"kind": optimizer, "lr": 0.05, "weight_decay": 0.1}},
        "cluster": cluster,
    }}
    mpi_ps.train(config, {{"run.stop_at_step": 9}})
    mpi_ps.train(config)
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skipped")
    python("-c", TRAIN.format(jobs={"one rank": ("adamw", {})}), folder)
    python("-c", TRAIN.format(jobs=ON_TWO_RANKS | WITHOUT_SYNCHRONY), folder, ranks=2)
    return folder


def trained_by_pytorch(optimizer):
    """The module, and how many steps gave each parameter a gradient."""
    from torch_plugins import Branching, plain

    rng.seed_globals(0, "build")
    net = Branching()
    net.table.sparse = False
    first_table = net.table.weight.detach().clone()
    if optimizer == "adamw":
        optimizer = torch.optim.AdamW(net.parameters(), 0.05, weight_decay=0.1)
    else:
        optimizer = torch.optim.SGD(net.parameters(), 0.05, momentum=0.9, weight_decay=0.1)
    steps = dict.fromkeys(dict(net.named_parameters()), 0)
    for batch in shuffled(320, np.arange(320), 0, "order", 0).reshape(-1, 16):
        x, y = torch.utils.data.default_collate([plain()[i] for i in batch.tolist()])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(**x), y).backward()
        optimizer.step()
        for name, tensor in net.named_parameters():
            steps[name] += tensor.grad is not None
    net.table.weight.data[[0, 2]] = first_table[[0, 2]]  # Rows that no batch looks up do not decay in a sparse table.
    return net, steps


@pytest.mark.parametrize("name", ["one rank", *ON_TWO_RANKS])
def test_layers_without_a_gradient_follow_torch_optim_also_across_a_resume(runs, name):
    net, steps = trained_by_pytorch(ON_TWO_RANKS.get(name, ["adamw"])[0])
    assert 0 == steps["never.weight"] < steps["rare.weight"] < steps["always.weight"] > steps["table.weight"] > 0
    saved = open_run(runs / name)
    for key, tensor in net.named_parameters():
        np.testing.assert_allclose(saved.read(f"weights/{key}"), tensor.data, atol=2e-5, err_msg=key)
        assert set(saved.read(f"versions/{key}")) == {steps[key]}


@pytest.mark.parametrize("name", WITHOUT_SYNCHRONY)
def test_without_synchrony_an_unused_layer_stays_and_a_rare_one_counts_its_own_steps(runs, name):
    net, steps = trained_by_pytorch("adamw")
    saved = open_run(runs / name)
    np.testing.assert_array_equal(saved.read("weights/never.weight"), net.never.weight.data)
    for key, count in steps.items():
        assert set(saved.read(f"versions/{key}")) == {count}


@pytest.mark.parametrize("name", ["shared memory", "two nodes"])
def test_the_update_log_replays_skipped_layers_to_the_same_bits(runs, name, tmp_path):
    assert replay_log(runs / name, tmp_path / "weights.npz") == (9, 20)
    for key, values in np.load(tmp_path / "weights.npz").items():
        np.testing.assert_array_equal(values, open_run(runs / name).read(f"weights/{key}"))
