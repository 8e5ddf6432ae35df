import numpy as np
import pytest
from support import prepared_graph

from mpi_ps.data.graph.adjacency import arcs
from mpi_ps.engines.embedding.rounds import Ring, Stripes, Tournament
from mpi_ps.engines.embedding.samples.edges import EdgeCells, arcs_of_rank

NODES, DRAWS, PASSES = 50, 20_000, 40


@pytest.fixture(params=[1, 9], ids=["unweighted", "weighted"])
def graph(request, tmp_path):
    random = np.random.default_rng(0)
    weights = random.integers(1, request.param + 1, (NODES, NODES)) * (random.random((NODES, NODES)) < 0.2)
    (tmp_path / "g").write_text("".join(f"{u} {v} {w}\n" for (u, v), w in np.ndenumerate(weights)))
    return prepared_graph(tmp_path / "g", tmp_path / "prepared", directed=True)


def cells_of(graph, layout, rank, buckets):
    return EdgeCells(*arcs_of_rank(graph, layout, rank), layout, rank, buckets, seed=0)


@pytest.mark.parametrize("buckets", [1, 7, 101])
@pytest.mark.parametrize("layout", [Stripes(1), Ring(2), Tournament(3)], ids=lambda layout: type(layout).__name__)
def test_every_arc_is_drawn_by_its_weight_whatever_the_buckets(graph, layout, buckets):
    expected, drawn = np.zeros((2, NODES, NODES))
    for pairs, weights in arcs(graph):
        expected[*pairs.T] = 1 if weights is None else weights
    expected *= DRAWS * PASSES / expected.sum()
    for rank in range(layout.ranks):
        cells = cells_of(graph, layout, rank, buckets)
        for pass_ in range(PASSES):
            for cell in layout.cells_of(rank):
                for share in [(0, 0.3), (0.3, 1)]:
                    pairs = cells.draw(DRAWS, pass_, cell, *share) * [layout.source_blocks, layout.target_blocks] + cell
                    np.add.at(drawn, tuple(pairs.T), 1)
    assert (np.abs(drawn - expected) <= 4.5 * np.sqrt(expected)).all()
    assert drawn.sum() == pytest.approx(DRAWS * PASSES, rel=1e-4)


def test_a_cells_sources_come_one_bucket_at_a_time(graph):
    buckets = cells_of(graph, Stripes(1), 0, 7).draw(DRAWS, 0, (0, 0), 0, 1)[:, 0] % 7
    assert np.count_nonzero(np.diff(buckets)) == 6
