import numpy as np
import pytest
from support import prepared_graph

from mpi_ps.data.graph.adjacency import arcs
from mpi_ps.engines.embedding.rounds import Ring, Stripes, Tournament
from mpi_ps.engines.embedding.samples.arcs import pick_arcs
from mpi_ps.engines.embedding.samples.edges import EdgeCells

NODES = 50
DRAWS = 20_000  # In a pass.
PASSES = 40


@pytest.fixture(params=[1, 9], ids=["unweighted", "weighted"])
def graph(request, tmp_path):
    random = np.random.default_rng(0)
    weights = random.integers(1, request.param + 1, (NODES, NODES))
    has_arc = random.random((NODES, NODES)) < 0.2
    weights[~has_arc] = 0
    lines = [f"{source} {target} {weight}\n" for (source, target), weight in np.ndenumerate(weights)]
    (tmp_path / "g").write_text("".join(lines))
    return prepared_graph(tmp_path / "g", tmp_path / "prepared", directed=True)


def cells_of(graph, layout, rank, buckets):
    return EdgeCells(pick_arcs(graph, layout, rank), layout, rank, buckets, seed=0)


@pytest.mark.parametrize("buckets", [1, 7, 101])
@pytest.mark.parametrize("layout", [Stripes(1), Ring(2), Tournament(3)], ids=lambda layout: type(layout).__name__)
def test_every_arc_is_drawn_by_its_weight_whatever_the_buckets(graph, layout, buckets):
    expected = np.zeros((NODES, NODES))
    for pairs, weights in arcs(graph):
        expected[*pairs.T] = 1 if weights is None else weights
    expected *= DRAWS * PASSES / expected.sum()

    drawn = np.zeros((NODES, NODES))
    for rank in range(layout.ranks):
        cells = cells_of(graph, layout, rank, buckets)
        for pass_ in range(PASSES):
            for cell in layout.cells_of(rank):
                for start, stop in [(0, 0.3), (0.3, 1)]:
                    places = cells.draw(DRAWS, pass_, cell, start, stop)
                    pairs = places * layout.block_counts + cell
                    np.add.at(drawn, tuple(pairs.T), 1)
    assert (np.abs(drawn - expected) <= 4.5 * np.sqrt(expected)).all()
    assert drawn.sum() == pytest.approx(DRAWS * PASSES, rel=1e-4)


def test_a_cells_sources_come_one_bucket_at_a_time(graph):
    cells = cells_of(graph, Stripes(1), rank=0, buckets=7)
    pairs = cells.draw(DRAWS, counter=0, cell=(0, 0), start=0, stop=1)
    buckets = pairs[:, 0] % 7
    assert np.count_nonzero(np.diff(buckets)) == 6
