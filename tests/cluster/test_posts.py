"""Words reach their receivers whole and in order, on any layout of nodes."""

import json

import pytest
from support import python

EXCHANGE = """
import json
import numpy as np
from mpi_ps.cluster.mpi import posts
from mpi_ps.cluster.mpi.session import session
from mpi_ps.cluster.mpi.team import node_team

posts.MAX_MESSAGE_BYTES = 40_000


def words(turn, sender, receiver):
    random = np.random.default_rng([turn, sender, receiver])
    length = random.choice([0, 3, 10_000, 700 * turn])  # The longest fills a part of a message exactly.
    return random.integers(2**32, size=length, dtype=np.uint32)


def check(post, rank, receivers, senders):
    for turn in range(12):
        messages = [words(turn, rank, receiver) for receiver in receivers]
        post.send(np.concatenate([posts.NO_WORDS, *messages]), np.array(list(map(len, messages)), np.int64))
        arrived, lengths = post.receive()
        expected = [words(turn, sender, rank) for sender in senders]
        assert lengths.tolist() == list(map(len, expected))
        assert np.array_equal(arrived, np.concatenate([posts.NO_WORDS, *expected]))


with session() as world:
    rank = world.rank
    everyone = list(range(5))
    check(posts.NodePost(node_team(world, [0] * 5)), rank, everyone, everyone)
    check(posts.WirePost(world, everyone, everyone), rank, everyone, everyone)

    teams = [[0, 3], [1, 2], [4]]
    team = node_team(world, [0, 1, 1, 0, 4])
    relay = posts.RelayPost(team, teams, everyone, everyone, range(3), range(3))
    check(relay, rank, everyone, everyone)
    messages = world.gather(len(relay.wire.receivers) - 1)

    workers = [0, 1, 3]
    servers = [2, 4]
    receivers = servers if rank in workers else []
    senders = workers if rank in servers else []
    check(posts.RelayPost(team, teams, receivers, senders, [0, 1], [1, 2]), rank, receivers, senders)
    if messages:
        print(json.dumps(messages))
"""


@pytest.mark.mpi
def test_every_post_delivers_and_a_relay_sends_one_message_for_each_pair_of_nodes():
    messages_by_rank = json.loads(python("-c", EXCHANGE, ranks=5).out)
    assert sum(messages_by_rank) == 3 * 2
