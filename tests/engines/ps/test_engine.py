import h5py
import numpy as np
import pytest
from support import Run, assert_same_bits, cli, errors, python

import mpi_ps
from mpi_ps.base import rng
from mpi_ps.data.batches import shuffled

SYNC = [
    (0, {}),
    (2, {}),
    (4, {}),
    (2, {"cluster__servers": 1}),
    (4, {"cluster__servers": 2}),
    (4, {"cluster__ranks_per_node": 2, "cluster__consistency": "sync"}),
    (4, {"cluster__ranks_per_node": 1, "cluster__servers": 1}),
]
ASYNC = {
    "downpour": {"cluster__topology": "downpour"},
    "ssp": {"cluster__consistency": "ssp", "cluster__servers": 2},
    "colocated async": {"cluster__consistency": "async"},
    "soft-sync": {"cluster__consistency": "soft-sync", "cluster__worker_groups": 2, "cluster__ranks_per_node": 1},
    "delayed": {"cluster__consistency": "delayed", "cluster__interval": "0.002s", "cluster__servers": 1},
    "hogwild": {"cluster__topology": "hogwild"},
    "hogwild on two nodes": {"cluster__topology": "hogwild", "cluster__ranks_per_node": 2, "cluster__sync_every": 2},
    "server groups": {"cluster__server_groups": 2, "cluster__servers": 2, "cluster__sync_every": 2},
    "averaging": {"cluster__consistency": "averaging", "cluster__sync_every": 3},
    "16 bits": {"cluster__servers": 1, "cluster__wire": "bfloat16"},
}


def batches(count, steps):
    return [
        part
        for epoch in range(4)
        for part in np.split(shuffled(count, np.arange(count), 0, "order", epoch), range(32, count, 32))
    ][:steps]


@pytest.mark.parametrize(("ranks", "settings"), SYNC)
@pytest.mark.mpi
def test_sync_matches_one_numpy_process(mlp, blobs, ranks, settings):
    plain = {
        "model__hidden": "[1700]",
        "model__activation": "tanh",
        "optimizer__kind": "momentum",
        "optimizer__lr": 0.005,
    }
    plain |= {"schedule__kind": "fixed", "train__epochs": 1} | ({"optimizer__clip_norm": 1.5} if ranks != 2 else {})
    mlp.train(ranks, **plain | settings)
    model, data = mpi_ps.load(mlp.dir).model, np.load(blobs)
    w = {name: np.empty((p.shape[0], p.width), np.float32) for name, p in model.params.items()}
    for name, values in w.items():
        model.params[name].first_values(values, range(len(values)), rng.key(0, "init", name))
    w = [values.reshape(model.params[name].shape).astype(np.float64) for name, values in w.items()]
    speed = [0] * 4
    for batch in batches(797, 25):
        x, y = data["x_train"][batch], data["y_train"][batch]
        hidden = np.tanh(x @ w[0] + w[1])
        odds = np.exp(hidden @ w[2] + w[3])
        out = (odds / odds.sum(axis=1, keepdims=True) - np.eye(3)[y]) / len(y)
        back = out @ w[2].T * (1 - hidden**2)
        grads = [x.T @ back, back.sum(axis=0), hidden.T @ out, out.sum(axis=0)]
        scale = min(1, plain.get("optimizer__clip_norm", np.inf) / np.sqrt(sum((g**2).sum() for g in grads)))
        speed = [0.9 * s + scale * g for s, g in zip(speed, grads, strict=True)]
        w = [values - 0.005 * s for values, s in zip(w, speed, strict=True)]
    for name, expected in zip(model.params, w, strict=True):
        np.testing.assert_allclose(mlp.arrays()[f"weights/{name}"], expected, atol=1e-6)


@pytest.mark.parametrize(("ranks", "settings"), [SYNC[0], SYNC[2], SYNC[4], SYNC[5]])
@pytest.mark.mpi
def test_sparse_sync_matches_one_numpy_process(logreg, clicks, ranks, settings):
    from sklearn.datasets import load_svmlight_file

    logreg.train(ranks, **settings, optimizer__epsilon=1e-3)
    x, y = load_svmlight_file(clicks, zero_based=True)
    x, w, squares = np.column_stack([x[:, ::1000].toarray(), np.ones(800)]), np.zeros(301), np.zeros(301)
    for batch in batches(800, 100):
        g = x[batch].T @ (1 / (1 + np.exp(-x[batch] @ w)) - (y[batch] > 0)) / 32
        squares += g * g
        w -= 0.2 * g / (np.sqrt(squares) + 1e-3)
    found = logreg.arrays()
    np.testing.assert_allclose(np.append(found["weights/weight"][::1000], found["weights/bias"]), w, atol=2e-5)
    assert np.count_nonzero(found["weights/weight"]) == 300


def test_hogwild_between_nodes_sends_only_what_changed_and_every_replica_trains(logreg):
    logreg.train(4, cluster__topology="hogwild", cluster__ranks_per_node=1, cluster__sync_every=5)
    table = logreg.arrays()["weights/weight"].nbytes
    assert 0 < sum(record["bytes_sent"] for record in logreg.metrics()) < table
    assert min(rank["samples"] for rank in logreg.status()["ranks"]) >= 4 * 800 / 8


@pytest.mark.parametrize("mode", ASYNC)
def test_every_rule_learns_and_resumes_on_dense_and_sparse_models(mlp, logreg, clicks, mode):
    lock_free = {"optimizer__kind": "adagrad", "optimizer__lr": 0.01} if "hogwild" in mode else {}
    run = mlp.fork("dense", **ASYNC[mode], **lock_free, train__epochs=6)
    run.train(4, code=75, run__stop_at_step=60)
    run.train(4)
    assert run.metrics()[-1]["test_accuracy"] == run.score("--data", run.settings["data__path"])["accuracy"] > 0.93
    assert run.metrics()[-1]["samples"] == 6 * 797
    logreg.train(4, **ASYNC[mode], data__test=clicks, train__epochs=20 if mode == "delayed" else 4)
    assert logreg.metrics()[-1]["test_accuracy"] == logreg.score()["accuracy"] > 0.9


@pytest.fixture
def counting(tmp_path):
    """12 batches an epoch, of which the last has one example. Each update adds the rate to w."""
    np.savez(tmp_path / "d.npz", x_train=np.zeros((34, 1)), x_valid=np.zeros((3, 1)))
    settings = {"model__kind": "plugins:Counting", "model__options__folder": tmp_path, "data__task": "unlabelled"}
    settings |= {
        "optimizer__kind": "sgd",
        "optimizer__lr": 1,
        "train__batch": 3,
        "train__epochs": 2,
        "run__log_every": 12,
    }
    return Run("logreg", tmp_path / "run", data__path=tmp_path / "d.npz", **settings)


def seen(folder):
    return [
        [[float(word) for word in line.split()] for line in path.read_text().splitlines()]
        for path in sorted(folder.glob("seen-*"))
    ]


@pytest.mark.parametrize("mode", ["sync", "downpour", "ssp", "hogwild", "hogwild on two nodes", "server groups"])
@pytest.mark.mpi
def test_uneven_and_empty_shards_see_and_count_each_example_once(counting, tmp_path, mode):
    counting.train(4, **ASYNC.get(mode, {}))
    for epoch in range(2):
        examples = [i for rank in seen(tmp_path) for step, _, *own in rank if step // 12 == epoch for i in own]
        assert sorted(examples) == list(range(34))
    assert [(r["samples"], r["loss"], r["valid_loss"]) for r in counting.metrics()] == [(34, 16.5, 1), (68, 16.5, 1)]
    if mode not in ("hogwild", "hogwild on two nodes"):  # Lock-free updates may overwrite each other.
        assert counting.arrays()["weights/w"] == pytest.approx([24])


def test_a_slow_worker_takes_fewer_batches_unless_ssp_holds_the_others(counting, tmp_path):
    shares = []
    for name, rule in [("async", {}), ("ssp", {"cluster__consistency": "ssp", "cluster__staleness": 0})]:
        (tmp_path / name).mkdir()
        run = counting.fork(f"{name}-run", cluster__topology="downpour", model__options__folder=tmp_path / name, **rule)
        run.train(3, model__options__slow=0.12, train__epochs=6)
        shares.append(len(seen(tmp_path / name)[0]))
        assert run.status()["staleness"]["max"] >= 1 and run.status()["stragglers"] == [0]
    assert shares[0] < 24 < shares[1]


def test_a_users_rule_decides_the_weights(counting):
    counting.train(3, cluster__consistency="plugins:Halving")
    assert counting.arrays()["weights/w"] == pytest.approx([12])


def test_averaging_every_step_is_sync_sgd(logreg):
    logreg.train(optimizer__kind="sgd")
    logreg.fork("mean").train(2, optimizer__kind="sgd", cluster__consistency="averaging", cluster__sync_every=1)
    np.testing.assert_allclose(
        logreg.fork("mean").arrays()["weights/weight"], logreg.arrays()["weights/weight"], atol=1e-6
    )


def test_dropout_masks_differ_by_example_and_step_but_not_by_rank_count():
    whole = mpi_ps.Step(number=3).uniform("layer", (8, 5))
    np.testing.assert_array_equal(mpi_ps.Step(number=3, first_example=4).uniform("layer", (4, 5)), whole[4:])
    assert len(np.unique([whole, mpi_ps.Step(number=4).uniform("layer", (8, 5))])) == 80


def test_divergence_names_parameter_and_step_and_keeps_the_checkpoint(mlp):
    mlp.train(2, code=75, run__stop_at_step=10)
    before = mlp.arrays()
    [message] = errors(mlp.train(2, code=70, optimizer__lr=1e30))
    assert "parameter hidden" in message or "parameter output" in message
    assert "at step 12" in message
    assert_same_bits(mlp.arrays(), before)


def test_the_best_model_is_kept_and_patience_ends_the_run(mlp):
    mlp.train(2, data__valid_share=0.3, train__epochs=200, train__patience=3, checkpoint__every=10, optimizer__lr=0.01)
    scores = {record["step"]: record["valid_loss"] for record in mlp.metrics() if "valid_loss" in record}
    assert mpi_ps.load(mlp.dir).step == min(scores, key=scores.get) == list(scores)[-4]
    assert (
        "already finished"
        in mlp.train(data__valid_share=0.3, train__epochs=200, train__patience=3, optimizer__lr=0.01).err
    )


@pytest.mark.parametrize(("kind", "final"), [("divide", 12 + 12 + 6 + 3), ("recover", 12)])
def test_divide_halves_the_rate_and_recover_also_goes_back(counting, kind, final):
    counting.train(3, cluster__servers=1, schedule__kind=kind, train__epochs=9, train__min_lr=0.2)
    assert [record["lr"] for record in counting.metrics()] == [1, 1, 0.5, 0.25]
    assert counting.arrays()["weights/w"] == pytest.approx([final])


def test_a_callback_ends_the_run_and_outputs_are_written(mlp, tmp_path, blobs):
    mlp.train(2, train__callbacks='["plugins:stop_at_50"]', train__outputs=tmp_path / "out.csv")
    assert mlp.status()["step"] == 50
    assert cli("predict", mlp.dir, "--data", blobs).out == (tmp_path / "out.csv").read_text()
    table = np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(table[:, 1:], mpi_ps.load(mlp.dir).predict(np.load(blobs)["x_test"]), atol=1e-5)
    assert (table[:, 0] == np.load(blobs)["y_test"]).mean() == mlp.score("--data", blobs)["accuracy"]


def test_fine_tuning_copies_by_name_and_frozen_parameters_stay(mlp):
    mlp.train()
    tuned = mlp.fork(
        "tuned", model__init_from=mlp.dir, model__hidden="[1700, 5]", **{"model__params__hidden0*__frozen": True}
    )
    assert "starting fresh: hidden1_weight" in tuned.train(3, cluster__servers=1).err
    np.testing.assert_array_equal(tuned.arrays()["weights/hidden0_weight"], mlp.arrays()["weights/hidden0_weight"])
    assert tuned.metrics()[-1]["test_accuracy"] > 0.9


@pytest.mark.parametrize("settings", [{}, ASYNC["ssp"]])
@pytest.mark.parametrize("model", ["mlp", "logreg"])
def test_the_update_log_replays_to_the_same_bits(request, tmp_path, model, settings):
    run = request.getfixturevalue(model)
    run.train(4, cluster__update_log="disk", checkpoint__every=40, **settings)
    assert "from step 80 to step 100" in cli("replay", run.dir, tmp_path / "w.npz").out
    final = {
        name.removeprefix("weights/"): values for name, values in run.arrays().items() if name.startswith("weights/")
    }
    assert_same_bits(dict(np.load(tmp_path / "w.npz")), final)


def test_the_memory_log_holds_the_recent_updates(counting):
    config, *sets = counting.words(cluster__update_log="memory")
    result = f"mpi_ps.train({str(config)!r}, {[setting.removeprefix('--set=') for setting in sets]})"
    code = f"import mpi_ps; print([float(update.gradient.sum()) for update in {result}.updates])"
    assert python("-c", code).out.strip() == str(([-3.0] * 11 + [-1.0]) * 2)


def test_32_ranks_on_few_cores_give_the_closed_form(counting):
    counting.train(32, cluster__servers=4, cluster__ranks_per_node=8)
    assert counting.arrays()["weights/w"] == pytest.approx([24])


def test_the_update_log_replays_across_a_change_of_the_optimisers_settings(mlp, tmp_path):
    mlp.settings |= {"cluster__update_log": "disk", "checkpoint__keep": 9}
    mlp.train(2, code=75, run__stop_at_step=40)
    mlp.train(2, optimizer__weight_decay=0.5, optimizer__momentum=0.5, model__params__output_bias__lr_scale=3)
    assert "from step 40 to step 100" in cli("replay", mlp.dir, tmp_path / "w.npz").out
    assert_same_bits(dict(np.load(tmp_path / "w.npz")), mpi_ps.load(mlp.dir).weights)
    for path in mlp.dir.glob("updates/*.h5"):  # As format 1 wrote them.
        with h5py.File(path, "r+") as file:
            del file.attrs["rule"]
    assert "changed between step-40 and step-100" in errors(cli("replay", mlp.dir, tmp_path / "w.npz", code=2))[0]


@pytest.mark.parametrize("mode", ["server groups", "hogwild on two nodes"])
def test_every_replicas_optimiser_state_is_saved_and_restored(logreg, mode):
    logreg.settings |= ASYNC[mode]
    names = "optimizer/weight/squares", "replicas/1/optimizer/weight/squares"
    logreg.train(4, code=75, run__stop_at_step=60)
    before = [logreg.arrays()[name] for name in names]
    assert (before[0] > before[1]).any() and (before[1] > before[0]).any()
    logreg.train(4, code=75, run__stop_at_step=62)
    for name, old in zip(names, before, strict=True):  # AdaGrad's sums only grow.
        assert (logreg.arrays()[name] >= old).all() and logreg.arrays()[name].sum() < 1.2 * old.sum()


@pytest.mark.mpi
def test_colocated_async_servers_work_where_mpi_allows_no_threads(counting):
    settings = {"cluster__consistency": "ssp", "cluster__ranks_per_node": 1}
    counting.train(2, env={"MPI4PY_RC_THREAD_LEVEL": "funneled"}, **settings)
    assert counting.arrays()["weights/w"] == pytest.approx([24])
