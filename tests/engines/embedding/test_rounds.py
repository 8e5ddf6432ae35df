from itertools import product

import numpy as np
import pytest

from mpi_ps.engines.embedding.rounds import Ring, Tournament


@pytest.mark.parametrize("layout", [kind(ranks) for kind in (Ring, Tournament) for ranks in (2, 3, 8)])
@pytest.mark.parametrize("pass_", [0, 1, 5])
def test_a_pass_trains_every_cell_once_on_its_rank_and_shares_no_block(layout, pass_):
    rounds = range(pass_ * layout.rounds, (pass_ + 1) * layout.rounds)
    for round_ in rounds:
        blocks = layout.blocks_by_rank(round_)
        assert len(np.unique(blocks)) == blocks.size
        for rank in range(layout.ranks):
            assert layout.blocks_of(rank, round_) == tuple(blocks[rank])

    trained = []
    for rank in range(layout.ranks):
        cells = sorted(cell for round_ in rounds for cell in layout.cells(rank, round_))
        assert cells == layout.cells_of(rank)
        trained += cells

        # For each cell, the rows at place 3 in its source block and at place 5 in its target block.
        pairs = np.array(cells, np.int32) + np.array(layout.block_counts, np.int32) * [3, 5]
        assert (layout.rank_keys(pairs) % layout.ranks == rank).all()
        assert sorted(layout.cell_keys(pairs) % layout.cells_per_rank) == list(range(len(cells)))

    all_cells = product(range(layout.source_blocks), range(layout.target_blocks))
    assert sorted(trained) == list(all_cells)
