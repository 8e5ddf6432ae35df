"""The log and `plan` say which path a job takes, and why if it is a slower one."""

import json

import pytest
from support import cli

from mpi_ps.base.raw_config import RawConfig
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.contract import Allocation
from mpi_ps.kinds import kind_for


def strategy_of(run, allocation, **settings):
    config, *words = run.words(**settings)
    raw_config = RawConfig(config, [word.removeprefix("--set=") for word in words])
    return kind_for(raw_config).job(Inputs(run.dir)).strategy(allocation)


@pytest.mark.parametrize(
    ("ranks_per_node", "settings", "path", "cause"),
    [
        (2, {}, "compiled steps in shared memory", None),
        (2, {"optimizer__clip_norm": 1}, "general steps in shared memory", "optimizer.clip_norm is set"),
        (2, {"cluster__servers": 1}, "general steps with messages", "some ranks only serve"),
        (2, {"cluster__consistency": "ssp"}, "general steps with messages", "the consistency rule is ssp"),
        (1, {}, "general steps with messages", "the ranks are on several nodes"),
    ],
)
def test_a_slower_path_of_the_parameter_server_names_its_cause(logreg, ranks_per_node, settings, path, cause):
    strategy = strategy_of(logreg, Allocation.even(2, ranks_per_node), **settings)
    assert path in strategy.path
    assert strategy.why_slower.endswith(cause) if cause else strategy.why_slower is None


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
