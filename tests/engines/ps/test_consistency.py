import time

import pytest

from mpi_ps import ConfigError
from mpi_ps.engines.ps.consistency import Push, Tickets, Updater, consistency_for
from mpi_ps.engines.ps.settings import ServerSettings
from mpi_ps.engines.ps.topology import arrange


def updater(teams, **settings):
    applied = []
    rule = consistency_for(ServerSettings(**settings))
    return Updater(
        rule, teams, {0: 4}, lambda key, pushes, _: applied.append([(p.sender, p.weight) for p in pushes])
    ), applied


def push(sender, group, version=4):
    return Push(sender, group, 0, 1, 0.1, version, None)


def test_sync_waits_for_every_team_and_sums_in_rank_order():
    rule, applied = updater([3])
    assert [rule.push(0, push(sender, 0)) for sender in (2, 0, 1)] == [[], [], [0, 1, 2]]
    assert applied == [[(0, 1), (1, 1), (2, 1)]] and rule.versions[0] == 5


def test_soft_sync_applies_a_quorum_discounted_and_the_rest_when_the_span_ends():
    rule, applied = updater([1, 1, 1], consistency="soft-sync", quorum=2)
    for sender, version in [(0, 4), (2, 0), (1, 3)]:
        assert rule.push(0, push(sender, sender, version)) == [sender]
    assert applied == [[(0, 1), (2, 0.25)]]
    rule.poll(flush=True)
    assert applied[1] == [(1, 0.5)] and rule.staleness == {0: 1, 4: 1, 2: 1}


def test_delayed_applies_what_arrived_after_its_interval(monkeypatch):
    rule, applied = updater([1, 1], consistency="delayed", interval="10m")
    rule.push(0, push(0, 0))
    rule.push(0, push(1, 1))
    assert not applied
    later = time.monotonic() + 601
    monkeypatch.setattr(time, "monotonic", lambda: later)
    rule.poll()
    assert applied == [[(0, 1), (1, 1)]]


def test_ssp_holds_a_group_that_is_too_far_ahead():
    tickets = Tickets(consistency_for(ServerSettings(consistency="ssp", staleness=2)), 2, range(6))
    assert [list(tickets.ask(group)) for group in (1, 0, 0, 0, 0)] == [[(1, 0)], [(0, 1)], [(0, 2)], [(0, 3)], []]
    assert list(tickets.ask(1)) == [(1, 4), (0, 5)]
    assert [list(tickets.ask(group)) for group in (0, 1)] == [[(0, None)], [(1, None)]]


@pytest.mark.parametrize(
    ("preset", "replicas"),
    [
        ("sandblaster", [([3], [[0, 1, 2]])]),
        ("allreduce", [([0, 1, 2, 3], [[0, 1, 2, 3]])]),
        ("downpour", [([3], [[0], [1], [2]])]),
        ("hogwild", [([0, 1], [[0], [1]]), ([2, 3], [[2], [3]])]),
    ],
)
def test_presets_give_their_roles_and_run_on_one_rank(preset, replicas):
    settings = ServerSettings(topology=preset)
    assert [(replica.servers, replica.groups) for replica in arrange(settings, [0, 0, 2, 2]).replicas] == replicas
    assert arrange(settings, [0]).workers == [0]


@pytest.mark.parametrize(
    "settings", [{"servers": 4}, {"servers": 1, "topology": "allreduce"}, {"servers": 3, "server_groups": 2}]
)
def test_impossible_roles_are_refused(settings):
    with pytest.raises(ConfigError, match=r"cluster\.servers"):
        arrange(ServerSettings(**settings), [0] * 4)
