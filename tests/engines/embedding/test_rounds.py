from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps.engines.embedding.rounds import Ring, Tournament, pair_moves


@pytest.mark.parametrize("layout", [kind(ranks) for kind in (Ring, Tournament) for ranks in (2, 3, 8)])
@pytest.mark.parametrize("pass_", [0, 1, 5])
def test_a_pass_trains_every_cell_once_on_its_rank_and_shares_no_block(layout, pass_):
    rounds = range(pass_ * layout.rounds, (pass_ + 1) * layout.rounds)
    for round_ in rounds:
        assert len(np.unique(layout.needed(round_))) == layout.needed(round_).size
    seen = [sorted(cell for round_ in rounds for cell in layout.cells(rank, round_)) for rank in range(layout.ranks)]
    assert seen == [layout.cells_of(rank) for rank in range(layout.ranks)]
    for rank, cells in enumerate(seen):
        pairs = np.array(cells, np.int32) + np.array(layout.blocks, np.int32) * [3, 5]  # Some rows of these blocks.
        assert (layout.rank_keys(pairs) % layout.ranks == rank).all()
        assert sorted(layout.cell_keys(pairs) % layout.cells_per_rank) == list(range(len(cells)))
        assert all(layout.blocks_of(rank, round_) == tuple(layout.needed(round_)[rank]) for round_ in rounds)
    everything = product(range(layout.source_blocks), range(layout.target_blocks))
    assert sorted(cell for cells in seen for cell in cells) == list(everything)


@given(st.integers(2, 9).flatmap(lambda ranks: st.tuples(*[st.permutations([*range(ranks)] * 2)] * 2)))
def test_swapping_blocks_in_order_never_deadlocks(holders):
    before, after = map(np.array, holders)
    moves = pair_moves(before, after)
    queues = [[move for move in moves if before[move[0]] == node] for node in range(len(before) // 2)]
    assert sorted(block for queue in queues for block, _ in queue) == np.flatnonzero(before != after).tolist()
    while any(queues):
        ready = {rank for rank, queue in enumerate(queues) if queue}
        for _ in queues:
            ready = {
                r for r in ready if (to := after[queues[r][0][0]]) in ready and queues[to][0][1] == queues[r][0][0]
            }
        assert ready
        for rank in ready:
            queues[rank].pop(0)
