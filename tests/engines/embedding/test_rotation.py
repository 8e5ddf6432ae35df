import numpy as np
import pytest
from support import cli, python

COUNTING = """
import numpy as np
from mpi_ps.cluster.mpi.session import session
from mpi_ps.cluster.mpi.team import find_nodes, node_team
from mpi_ps.data.prepared import open_prepared
from mpi_ps.engines.embedding.blocks import BlockEngine
from mpi_ps.engines.embedding.cells import CellTrainer
from mpi_ps.engines.embedding.samples.edges import EdgeSamples
from mpi_ps.engines.embedding.task import Task
from pathlib import Path
import sys

class Counting(CellTrainer):
    # Each visit of a row adds 1 to its first state, and the row's number to its second.
    def train(self, source, target, samples, rate, counter):
        for block, touched in [(source, samples[:, 0]), (target, samples[:, 1])]:
            np.add.at(block.layers[1], touched, 1)
            np.add.at(block.layers[2], touched, np.array(block.rows)[touched, None])
        return 0.0

folder, target, output, ranks_per_node = sys.argv[1:]
graph = open_prepared(Path(folder), "graph")
with session() as world:
    edges = EdgeSamples(graph, length=50_000, batch=1000, dim=3, seed=0)
    task = Task("vertex", target, rows=600, dim=3, negatives=5, noise=None, samples=edges, seed=0)
    task.state = ("visits", "rows")
    nodes = find_nodes(world, int(ranks_per_node))
    engine = BlockEngine(task, node_team(world, nodes), nodes, trainer_type=Counting)
    stats = engine.run(range(task.total_steps), lambda step: 0)
    samples = sum(world.allgather(stats.samples))
    engine.drain()
    arrays = {}
    for pieces in world.allgather(engine.pieces()):
        for piece in pieces:
            array = arrays.setdefault(piece.name, np.zeros(piece.shape))
            array[list(piece.rows)] += piece.data
    if world.is_root:
        np.savez(output, samples=samples, **arrays)
"""


@pytest.mark.parametrize("target", ["vertex", "context"])
def test_optimiser_state_travels_with_its_rows_within_and_between_nodes(communities, tmp_path, target):
    cli("prepare", communities / "edges.txt", tmp_path / "graph")
    python("-c", COUNTING, tmp_path / "graph", target, tmp_path / "out.npz", 2, ranks=3)
    found = np.load(tmp_path / "out.npz")
    all_visits = 0
    for table in {"vertex", target}:
        visits = found[f"optimizer/{table}/visits"]
        np.testing.assert_array_equal(found[f"optimizer/{table}/rows"], visits * np.arange(600)[:, None])
        all_visits += visits[:, 0].sum()
    assert all_visits == 2 * found["samples"]
    assert all_visits == pytest.approx(100_000, rel=0.01)
