import numpy as np
import pytest
from support import Run, assert_same_bits, cli, errors

from mpi_ps.base import rng
from mpi_ps.data.batches import shuffled

torch = pytest.importorskip("torch")


@pytest.fixture
def run(tmp_path):
    own = {"model__kind": "torch_plugins:Wrapped", "data__format": "python", "data__path": "torch_plugins:plain"}
    return Run(
        "logreg", tmp_path / "run", **own, train__batch=32, train__epochs=3, optimizer__kind="sgd", optimizer__lr=0.3
    )


@pytest.mark.parametrize(("ranks", "servers", "noisy"), [(0, 0, True), (2, 0, False), (3, 1, False)])
def test_training_and_the_exported_state_dict_match_plain_pytorch(run, tmp_path, ranks, servers, noisy):
    from safetensors.torch import load_file
    from torch_plugins import Net, plain

    run.train(ranks, cluster__servers=servers, model__options__noisy=str(noisy).lower())
    cli("export", run.dir, tmp_path / "m.safetensors")
    rng.seed_globals(0, "build")
    net = Net(noisy)
    sgd = torch.optim.SGD(net.parameters(), 0.3)
    for step, batch in enumerate(
        np.concatenate([shuffled(320, np.arange(320), 0, "order", e) for e in range(3)]).reshape(-1, 32)
    ):
        x, y = torch.utils.data.default_collate([plain()[i] for i in batch.tolist()])
        rng.seed_globals(0, "torch", step, 0)
        sgd.zero_grad()
        torch.nn.functional.cross_entropy(net(**x), y).backward()
        sgd.step()
    torch.testing.assert_close(load_file(tmp_path / "m.safetensors"), dict(net.state_dict()), atol=1e-4, rtol=1e-4)


def test_dropout_augmentation_and_buffers_resume_exactly(run):
    run.settings |= {
        "model__options__noisy": "true",
        "data__path": "torch_plugins:augmented",
        "optimizer__kind": "momentum",
    }
    run.fork("straight").train(2)
    run.train(2, code=75, run__stop_at_step=13)
    run.train(2)
    assert_same_bits(run.arrays(), run.fork("straight").arrays())


@pytest.mark.parametrize(
    "setting",
    [{"cluster__topology": "hogwild"}, {"cluster__consistency": "ssp"}, {"cluster__consistency": "averaging"}],
    ids=str,
)
def test_it_learns_without_synchrony(run, setting):
    run.train(2, **setting, model__options__noisy="true", data__path="torch_plugins:augmented", train__epochs=15)
    assert run.metrics()[-1]["test_accuracy"] > 0.85


def named(run, module):
    return run.fork(module, model__kind="torch_plugins:Named", model__options__module=module)


def test_buffers_keep_their_type_and_value(run, tmp_path):
    named(run, "Buffered").train(2)
    cli("export", tmp_path / "Buffered", tmp_path / "m.npz")
    state = np.load(tmp_path / "m.npz")
    assert [state[name].dtype for name in ("turn", "calls", "fine")] == [np.complex64, np.int64, np.float64]
    assert (state["calls"], state["fine"].tolist()) == (20_000_031, [1 + 1e-12, np.pi])
    np.testing.assert_allclose(state["turn"], [1 + 32j, 29.5j], rtol=1e-6)


@pytest.mark.parametrize("module", ["Reused", "Tied"])
def test_reentrant_checkpoints_and_a_tied_sparse_table_give_plain_pytorchs_result(run, module):
    import torch_plugins

    named(run, module).train(2, cluster__servers=1, train__epochs=1)
    rng.seed_globals(0, "build")
    net = getattr(torch_plugins, module)()
    for batch in shuffled(320, np.arange(320), 0, "order", 0).reshape(-1, 32):
        x, y = torch.utils.data.default_collate([torch_plugins.plain()[i] for i in batch.tolist()])
        net.zero_grad()
        torch.nn.functional.cross_entropy(net(**x), y).backward()
        for tensor in net.parameters():
            tensor.data -= 0.3 * tensor.grad
    for name, tensor in net.named_parameters():
        np.testing.assert_allclose(named(run, module).arrays()[f"weights/{name}"], tensor.data, atol=1e-4)


def test_direct_use_of_a_sparse_tables_weight_is_refused_with_the_fix(run):
    assert "build it with sparse=False" in errors(named(run, "TiedByHand").train(code=2))[0]


def test_training_on_a_gpu_that_is_not_there_is_refused_with_the_fix(run):
    model = {"model__kind": "torch_plugins:OnDevice", "model__options__module": "Net", "model__options__device": "cuda"}
    refused = run.train(2, code=2, env={"CUDA_VISIBLE_DEVICES": ""}, **model)
    assert 'use "cpu"' in errors(refused)[0]
