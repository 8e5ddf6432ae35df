import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps.engines.embedding.handover import pair_moves


@st.composite
def placements(draw):
    """The number of nodes, and the node of each block before and after a move. Every node has two blocks."""
    nodes = draw(st.integers(2, 9))
    seats = list(range(nodes)) * 2
    before = draw(st.permutations(seats))
    after = draw(st.permutations(seats))
    return nodes, np.array(before), np.array(after)


def nodes_that_can_swap(queues, after):
    """A node's next swap completes if that of its destination expects the block, and completes too."""
    ready = {node for node, queue in enumerate(queues) if queue}
    for _ in queues:
        still_ready = set()
        for node in ready:
            leaving, _ = queues[node][0]
            destination = after[leaving]
            if destination in ready:
                _, expected = queues[destination][0]
                if expected == leaving:
                    still_ready.add(node)
        ready = still_ready
    return ready


@given(placements())
def test_swapping_blocks_in_order_never_deadlocks(placement):
    nodes, before, after = placement
    moves = pair_moves(before, after)
    assert sorted(leaving for leaving, _ in moves) == np.flatnonzero(before != after).tolist()

    queues = [[] for _ in range(nodes)]
    for leaving, arriving in moves:
        queues[before[leaving]].append((leaving, arriving))
    while any(queues):
        ready = nodes_that_can_swap(queues, after)
        assert ready
        for node in ready:
            queues[node].pop(0)
