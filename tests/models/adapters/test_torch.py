import numpy as np
import pytest
from support import Run, assert_same_bits, cli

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
