"""Training on a GPU gives what a plain PyTorch loop gives. The ranks may share one GPU."""

import json

import numpy as np
import pytest
from support import ENVIRONMENT, Run, assert_same_bits, cli, train_in_turn

from mpi_ps.base import rng
from mpi_ps.data.batches import shuffled
from mpi_ps.workflows.evaluate import export

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

DEVICE = "cuda"
HIDDEN_GPU = {"CUDA_VISIBLE_DEVICES": ""}
EXAMPLES = 320
BATCH = 32
EPOCHS = 2
RATE = 0.1
STOP = 7

MODULES = ["Net", "Buffered", "Reused", "Tied", "Branching", "Recurrent", "Lagging"]
# Name: (ranks, settings).
LAYOUTS = {
    "one_rank": (1, {}),
    "shared_memory": (2, {}),
    "two_nodes": (2, {"cluster__ranks_per_node": 1}),
    "a_server": (2, {"cluster__servers": 1}),
}


def run_of(folder, module, **settings):
    return Run(
        "logreg",
        folder / module,
        model__kind="torch_plugins:OnDevice",
        model__options__module=module,
        model__options__device=DEVICE,
        data__format="python",
        data__path="torch_plugins:with_test",
        train__batch=BATCH,
        train__epochs=EPOCHS,
        optimizer__kind="sgd",
        optimizer__lr=RATE,
        run__log_every=1,
    ).fork(module, **settings)


@pytest.fixture(scope="module", params=LAYOUTS)
def trained(request, tmp_path_factory):
    """The folder of a run for each module. Each has been stopped and resumed."""
    folder = tmp_path_factory.mktemp(request.param)
    ranks, settings = LAYOUTS[request.param]
    jobs = []
    for module in MODULES:
        run = run_of(folder, module, **settings)
        jobs += [run.words(run__stop_at_step=STOP), run.words()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ENVIRONMENT, "NVIDIA_TF32_OVERRIDE", "0")  # Else cuDNN rounds what it multiplies to 10 bits.
        train_in_turn(ranks, *jobs)
    return folder


def trained_by_pytorch(module, device):
    """The module, its loss in each step, and its loss on the test data."""
    import torch_plugins

    items = torch_plugins.plain()

    def loss_of(examples, step=0):
        x, y = torch.utils.data.default_collate([items[i] for i in examples])
        rng.seed_globals(0, "torch", step, 0)
        outputs = net(**{name: tensor.to(device) for name, tensor in x.items()})
        return torch.nn.functional.cross_entropy(outputs, y.to(device))

    rng.seed_globals(0, "build")
    net = getattr(torch_plugins, module)().to(device)
    sgd = torch.optim.SGD(net.parameters(), RATE)
    orders = [shuffled(EXAMPLES, np.arange(EXAMPLES), 0, "order", epoch) for epoch in range(EPOCHS)]
    losses = []
    for step, examples in enumerate(np.concatenate(orders).reshape(-1, BATCH)):
        sgd.zero_grad()
        loss = loss_of(examples.tolist(), step)
        loss.backward()
        sgd.step()
        losses.append(loss.item())
    net.eval()
    test_loss = loss_of(range(EXAMPLES)).item()
    return net.cpu(), losses, test_loss


def assert_follows_pytorch(run, module, device):
    net, losses, test_loss = trained_by_pytorch(module, device)
    records = run.metrics()
    assert records[-1]["test_on_gpu"] == (DEVICE == "cuda")
    assert run.status()["first_step"] == STOP
    np.testing.assert_allclose([record["loss"] for record in records], losses, atol=1e-4)
    np.testing.assert_allclose(records[-1]["test_loss"], test_loss, atol=1e-4)

    path = run.dir / "state.npz"
    export(run.dir, path, None)
    state = {name: torch.from_numpy(values) for name, values in np.load(path).items()}
    torch.testing.assert_close(state, dict(net.state_dict()), atol=1e-4, rtol=0)


@pytest.mark.parametrize("module", MODULES)
def test_losses_weights_and_buffers_are_those_of_pytorch_on_the_cpu(trained, module):
    assert_follows_pytorch(run_of(trained, module), module, "cpu")


def test_dropout_and_batch_norm_are_those_of_pytorch_on_the_gpu(tmp_path):
    run = run_of(tmp_path, "Noisy")
    train_in_turn(1, run.words(run__stop_at_step=STOP), run.words())
    assert_follows_pytorch(run, "Noisy", DEVICE)


def test_dropout_augmentation_and_buffers_resume_exactly_in_new_processes(tmp_path):
    run = run_of(tmp_path, "Noisy", data__path="torch_plugins:augmented", optimizer__kind="momentum")
    straight = run.fork("straight")
    train_in_turn(2, straight.words(), run.words(run__stop_at_step=STOP))
    run.train(2)
    assert_same_bits(run.arrays(), straight.arrays())


def test_a_run_is_exported_and_scored_where_there_is_no_gpu(tmp_path):
    run = run_of(tmp_path, "Net")
    run.train()
    cli("export", run.dir, tmp_path / "state.npz", env=HIDDEN_GPU)
    np.testing.assert_array_equal(np.load(tmp_path / "state.npz")["last.weight"], run.arrays()["weights/last.weight"])
    scored = cli("eval", run.dir, "--json", "--set=model.options.device=cpu", env=HIDDEN_GPU)
    assert json.loads(scored.out)["loss"] == pytest.approx(run.metrics()[-1]["test_loss"], abs=1e-4)


def test_the_example_conv_net_learns_and_predicts(tmp_path):
    labels = np.arange(512) % 2
    images = np.random.default_rng(0).normal(size=(512, 8, 8)).astype(np.float32)
    images[labels == 1, :4] += 2
    np.savez(tmp_path / "images.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    model = {"model__kind": "examples.torch_models:ConvNet", "model__options__device": DEVICE}
    run = Run("mlp", tmp_path / "run", data__path=tmp_path / "images.npz", train__batch=32, train__epochs=4, **model)
    run.train(2)
    assert run.metrics()[-1]["test_accuracy"] > 0.95
    np.savez(tmp_path / "new.npz", x=images)
    files = ["--data", tmp_path / "new.npz", "-o", tmp_path / "predicted.csv"]
    cli("predict", run.dir, "--allow=examples.torch_models", *files)
    predicted = np.loadtxt(tmp_path / "predicted.csv", delimiter=",", skiprows=1)[:, 0]
    assert np.mean(predicted == labels) > 0.95
