"""One rank of a large job, alone: the block engine as it is, but every message arrives at once and nothing is trained.

Each rank counts as a node of its own, so that every block that moves is sent.
"""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from mpi_ps.base.arrays import aligned_zeros
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.embedding.blocks import BlockEngine, choose_layout
from mpi_ps.engines.embedding.capacity import ROWS_PER_RANK, STEP_SAMPLES_PER_RANK
from mpi_ps.engines.embedding.cells import CellTrainer
from mpi_ps.engines.embedding.samples.edges import EdgeSamples, pace
from mpi_ps.engines.embedding.samples.epochs import EpochSamples
from mpi_ps.engines.embedding.samples.routing import route
from mpi_ps.engines.embedding.samples.windows import WindowSamples
from mpi_ps.engines.embedding.task import Task

MODELS = "skip-gram", "LINE, order 2", "LINE, order 1", "triples"
DIM = 16
WINDOW = 5


class Done:
    def Testall(self, requests):
        return True


class Echo:
    """A communicator whose other ranks send what they are sent."""

    rank = 1

    def __init__(self, size):
        self.size = size
        self.messages = 0

    def Isend(self, values, rank, tag):
        self.messages += 1
        return Done()

    def Irecv(self, values, rank, tag):
        return Done()

    def Ialltoall(self, sent, received):
        self.messages += self.size
        received[:] = sent
        return Done()

    def Ialltoallv(self, sent, received):
        self.messages += self.size
        received[0][:] = sent[0]
        return Done()


class Untrained(CellTrainer):
    def train(self, source, target, samples, rate, counter):
        return 0.0


class Text:
    """The same random tokens over and over, in one line."""

    def __init__(self, rows, length):
        self.length = length
        self.cycle = np.random.default_rng(0).integers(rows, size=1 << 16, dtype=np.int32)

    def tokens(self, start, stop):
        return np.resize(self.cycle, stop - start)


class Graph(dict):
    """A graph too large to store, of which one rank's share of the arcs exists."""

    def __init__(self, nodes, share, ranks):
        self.facts = {"nodes": nodes, "arcs": share * ranks}
        self.share = np.random.default_rng(0).integers(nodes, size=(share, 2), dtype=np.int32)


class OfOneShare:
    def for_blocks(self, layout, world):
        pairs, _, _ = route(world, self.graph.share, None, layout.rank_keys(self.graph.share))
        return self._feed(lambda: [(pairs, None)], self.graph.facts["arcs"], layout, world.rank)


class Edges(OfOneShare, EdgeSamples):
    pass


class Triples(OfOneShare, EpochSamples):
    def _feed(self, own, total, layout, rank):
        def with_relations():
            return [(pairs, np.zeros(len(pairs), np.float32)) for pairs, _ in own()]

        return super()._feed(with_relations, total, layout, rank)


@dataclass
class SimulatedRank:
    model: str
    ranks: int
    cell_samples: int  # In a pass.

    def __post_init__(self):
        rows = ROWS_PER_RANK * self.ranks
        target = "source" if self.model in ("LINE, order 1", "triples") else "target"
        self.task = Task("source", target, rows, DIM, 5, None, None, 0)
        layout = choose_layout(self.task, self.ranks, apart=True)
        passes, _ = pace(layout, rows)
        share = self.cell_samples * layout.cells_per_rank
        length = passes * share * self.ranks
        batch = STEP_SAMPLES_PER_RANK * self.ranks
        if self.model == "skip-gram":
            text = Text(rows, length // (WINDOW + 1))
            self.task.samples = WindowSamples(text, np.ones(rows), 0, WINDOW, False, batch // (WINDOW + 1), 0)
        else:
            kind = Triples if self.model == "triples" else Edges
            self.task.samples = kind(Graph(rows, share, self.ranks), length, batch, DIM, 0, fixed_passes=passes)
        self.comm = Echo(self.ranks)

    def start(self):
        team = SimpleNamespace(world=World(self.comm), size=1, index=0, zeros=aligned_zeros)
        self.engine = BlockEngine(self.task, team, range(self.ranks), trainer=Untrained)

    def run_pass(self):
        """Returns how many samples the rank drew."""
        samples = self.task.samples
        samples_per_pass = samples.length // self.engine.feed.passes
        whole_steps, rest = divmod(samples_per_pass, samples.batch)
        if not whole_steps:
            samples.batch = rest
        return self.engine.run(range(max(1, whole_steps)), lambda step: 0.0).samples
