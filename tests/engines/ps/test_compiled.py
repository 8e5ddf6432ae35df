"""A log of the updates, and a limit on the gradient's norm that is never reached, force the general step."""

import numpy as np
import pytest

GENERAL = {"optimizer__clip_norm": 1e9, "cluster__update_log": "memory"}


def fast_calls(process):
    return int(process.out.split()[-1])


def assert_agrees_with_the_general_step(run, ranks, tolerance=1e-5, **settings):
    settings = {"optimizer__epsilon": 1e-3, "schedule__kind": "linear", "cluster__threads": 1} | settings
    settings["train__callbacks"] = '["fast_steps:report"]'
    general = run.fork("general")
    assert fast_calls(run.train(ranks, **settings)) > 0
    assert fast_calls(general.train(**settings | GENERAL)) == 0
    for name, expected in general.arrays().items():
        np.testing.assert_allclose(run.arrays()[name], expected, rtol=tolerance, atol=tolerance, err_msg=name)
    assert run.metrics()[-1]["loss"] == pytest.approx(general.metrics()[-1]["loss"], rel=1e-4)
    assert run.metrics()[-1]["samples"] == general.metrics()[-1]["samples"]


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        (
            "012",
            {
                "optimizer__kind": "adam",
                "optimizer__lr": 0.01,
                "optimizer__weight_decay": 0.01,
                "data__valid_share": 0.2,
            },
        ),
        (["0.5", "-2"], {"data__task": "regression", "optimizer__kind": "momentum", "optimizer__lr": 0.01}),
    ],
    ids=["softmax", "least squares"],
)
def test_sparse_linear_models(logreg, clicks, tmp_path, labels, settings):
    rows = [row.split()[1 : 2 + i % 12] for i, row in enumerate(clicks.read_text().splitlines()[:770])]
    text = "".join(f"{labels[len(row) % len(labels)]} {' '.join(row)}\n" for row in rows)
    (tmp_path / "d").write_text(text + f"{labels[0]} 1000:0.5\n")  # Only the last rank sees a value other than 1.
    assert_agrees_with_the_general_step(logreg, 3, data__path=tmp_path / "d", **settings)


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (
            3,
            {
                "model__hidden": "[150, 17, 64]",
                "model__dropout": 0.3,
                "model__activation": "tanh",
                "optimizer__kind": "adamw",
                "optimizer__weight_decay": 0.1,
                "model__params__hidden1_weight__lr_scale": 3,
            },
        ),
        (
            2,
            {
                "model__hidden": "[1700, 33]",
                "model__activation": "sigmoid",
                "data__task": "regression",
                "train__batch": 199,
            },
        ),
        (0, {"model__hidden": "[70]", "optimizer__kind": "nesterov", "train__epochs": 1}),
        (3, {"model__hidden": "[]", "data__valid_share": 0.1}),
    ],
    ids=["dropout", "least squares", "one rank", "no hidden layer"],
)
def test_perceptrons(mlp, ranks, settings):
    assert_agrees_with_the_general_step(mlp, ranks, **settings)


@pytest.mark.parametrize("kind", ["cslm", "rnnlm"])
def test_language_models_whose_ranks_divide_the_classes(request, kind):
    settings = {"model__classes": 7, "model__activation": "tanh" * (kind == "cslm"), "optimizer__clip_norm": ""}
    assert_agrees_with_the_general_step(request.getfixturevalue(kind), 3, 1e-4, train__epochs=1, **settings)


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (3, {"optimizer__weight_decay": 0.01}),
        (2, {"model__rank": 11, "data__weight": "views", "optimizer__kind": "ftrl", "optimizer__l1": 0.5}),
        (0, {"model__rank": 16, "data__task": "regression", "model__params__weight__optimizer": "adam"}),
    ],
    ids=["decay", "weights and FTRL", "least squares"],
)
def test_factorisation_machines(fm, ranks, settings):
    assert_agrees_with_the_general_step(fm, ranks, 2e-4, train__epochs=1, optimizer__lr=0.05, **settings)
