"""The log and `plan` say which path a job takes, and why if it is a slower one."""

import json

import pytest
from support import cli

from mpi_ps.base.raw_config import RawConfig
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.contract import Allocation
from mpi_ps.errors import ConfigError
from mpi_ps.kinds import kind_for


def strategy_of(run, allocation, **settings):
    config, *words = run.words(**settings)
    raw_config = RawConfig(config, [word.removeprefix("--set=") for word in words])
    return kind_for(raw_config).job(Inputs(run.dir)).strategy(allocation)


@pytest.mark.parametrize(
    ("kind", "ranks_per_node", "settings", "path", "cause"),
    [
        ("mlp", 2, {}, "compiled steps in shared memory", None),
        ("mlp", 2, {"optimizer__clip_norm": 1}, "general steps in shared memory", "optimizer.clip_norm is set"),
        ("mlp", 2, {"cluster__servers": 1}, "general steps with messages", "some ranks only serve"),
        ("mlp", 2, {"cluster__consistency": "ssp"}, "general steps with messages", "the consistency rule is ssp"),
        ("mlp", 1, {"cluster__consistency": "sync"}, "general steps with messages", "the ranks are on several nodes"),
        ("mlp", 1, {"train__epochs": 100}, "compiled steps in shared memory, on a replica in each node", None),
        ("logreg", 1, {}, "compiled steps", None),
        ("logreg", 1, {"cluster__servers": 1, "optimizer__clip_norm": 1}, "compiled steps", None),
        ("logreg", 2, {"cluster__consistency": "ssp"}, "general steps", "the workers form several groups"),
        ("logreg", 2, {"cluster__update_log": "disk"}, "general steps in shared memory", "cluster.update_log is set"),
    ],
)
def test_a_slower_path_of_the_parameter_server_names_its_cause(request, kind, ranks_per_node, settings, path, cause):
    strategy = strategy_of(request.getfixturevalue(kind), Allocation.even(2, ranks_per_node), **settings)
    assert path in strategy.path
    assert strategy.why_slower.endswith(cause) if cause else strategy.why_slower is None


@pytest.mark.parametrize(("epochs", "nodes"), [(4, 1), (100, 2), (250, 3), (1000, 8)])
def test_local_steps_take_as_many_nodes_as_the_run_has_steps_for(mlp, epochs, nodes):
    strategy = strategy_of(mlp, Allocation.even(16, 2), train__epochs=epochs)
    assert strategy.forecast().roles.count("idle") == 16 - 2 * nodes
    assert strategy.why_idle is None if nodes == 8 else f"on {nodes} of the 8 nodes" in strategy.why_idle


def test_a_users_model_stays_exact_between_nodes(mlp):
    settings = {"model__kind": "examples.own_model:SoftmaxRegression", "model__hidden": "", "train__epochs": 1000}
    assert "with messages" in strategy_of(mlp, Allocation.even(2, 1), **settings).path


@pytest.mark.parametrize("settings", [{"cluster__servers": 1}, {"optimizer__kind": "ftrl"}], ids=str)
def test_local_steps_refuse_what_they_cannot_heed(mlp, settings):
    with pytest.raises(ConfigError, match='consistency = "local"'):
        strategy_of(mlp, Allocation.even(2, 1), cluster__consistency="local", **settings)


def test_ranks_share_no_memory_where_it_has_no_room_for_the_tables(line):
    roomy = strategy_of(line, Allocation([0, 0]))
    cramped = strategy_of(line, Allocation([0, 0], shared_memory=1000))
    assert roomy.why_slower is None and not any(roomy.forecast().network_bytes)
    assert "/dev/shm has no room" in cramped.why_slower and all(cramped.forecast().network_bytes)


def test_the_log_and_the_plan_name_the_same_path_and_cause(line):
    settings = {"train__engine": "columns", "run__stop_at_step": 1}
    plan = json.loads(cli("plan", *line.words(**settings), "-n", 2, "--json").out)
    log = line.train(2, code=75, **settings).err
    assert "column engine" in plan["path"] and "train.engine" in plan["why_slower"]
    assert log.index(plan["path"]) < log.index(plan["why_slower"]) < log.index("starting")
