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
from mpi_ps.engines.embedding.samples.arcs import RankArcs
from mpi_ps.engines.embedding.samples.edges import EdgeSamples
from mpi_ps.engines.embedding.samples.epochs import EpochSamples
from mpi_ps.engines.embedding.samples.passes import fewest_passes
from mpi_ps.engines.embedding.samples.routing import route
from mpi_ps.engines.embedding.samples.windows import WindowSamples
from mpi_ps.engines.embedding.task import Task

MODELS = ("skip-gram", "LINE, order 2", "LINE, order 1", "triples")
ONE_TABLE_MODELS = ("LINE, order 1", "triples")
DIM = 16
NEGATIVES = 5
WINDOW = 5


class CompleteRequest:
    def Testall(self, requests):
        return True


class EchoCommunicator:
    """A communicator whose other ranks send what they are sent."""

    rank = 1

    def __init__(self, size):
        self.size = size
        self.messages = 0

    def Isend(self, values, rank, tag):
        self.messages += 1
        return CompleteRequest()

    def Irecv(self, values, rank, tag):
        return CompleteRequest()

    def Ialltoall(self, sent, received):
        self.messages += self.size
        received[:] = sent
        return CompleteRequest()

    def Ialltoallv(self, sent, received):
        self.messages += self.size
        received[0][:] = sent[0]
        return CompleteRequest()


class Untrained(CellTrainer):
    def train(self, source, target, samples, rate, counter):
        return 0.0


class RandomTokens:
    """The same random tokens over and over, in one line."""

    def __init__(self, rows, length):
        self.length = length
        self.cycle = np.random.default_rng(0).integers(rows, size=1 << 16, dtype=np.int32)

    def tokens(self, start, stop):
        return np.resize(self.cycle, stop - start)


class PartialGraph(dict):
    """A graph too large to store, of which one rank's share of the arcs exists."""

    def __init__(self, nodes, share, ranks):
        self.facts = {"nodes": nodes, "arcs": share * ranks}
        self.share = np.random.default_rng(0).integers(nodes, size=(share, 2), dtype=np.int32)


class OfOneShare:
    """Samples of a `PartialGraph`. The share is routed as in a real job, and comes back as this rank's arcs."""

    has_relations = False

    def for_blocks(self, layout, world):
        share = self.graph.share
        pairs, _, _ = route(world, share, None, layout.rank_keys(share))

        def parts():
            relations = np.zeros(len(pairs), np.float32) if self.has_relations else None
            return [(pairs, relations)]

        return self._feed(RankArcs(parts, self.graph.facts["arcs"]), layout, world.rank)


class SimulatedEdges(OfOneShare, EdgeSamples):
    pass


class SimulatedTriples(OfOneShare, EpochSamples):
    has_relations = True


@dataclass
class SimulatedRank:
    model: str
    ranks: int
    cell_samples: int  # In a pass.

    def __post_init__(self):
        rows = ROWS_PER_RANK * self.ranks
        target = "source" if self.model in ONE_TABLE_MODELS else "target"
        self.task = Task("source", target, rows, DIM, NEGATIVES, noise=None, samples=None, seed=0)
        self.task.samples = self._samples(rows)
        self.comm = EchoCommunicator(self.ranks)

    def _samples(self, rows):
        layout = choose_layout(self.task, self.ranks, spans_nodes=True)
        passes = fewest_passes(layout, rows)
        share = self.cell_samples * layout.cells_per_rank
        length = passes * share * self.ranks
        batch = STEP_SAMPLES_PER_RANK * self.ranks
        if self.model == "skip-gram":
            pairs_per_token = WINDOW + 1
            stream = RandomTokens(rows, length // pairs_per_token)
            step_tokens = batch // pairs_per_token
            counts = np.ones(rows)
            return WindowSamples(stream, counts, threshold=0, window=WINDOW, bags=False, batch=step_tokens, seed=0)
        samples_type = SimulatedTriples if self.model == "triples" else SimulatedEdges
        graph = PartialGraph(rows, share, self.ranks)
        return samples_type(graph, length, batch, DIM, seed=0, fixed_passes=passes)

    def start(self):
        team = SimpleNamespace(world=World(self.comm), size=1, index=0, zeros=aligned_zeros)
        self.engine = BlockEngine(self.task, team, nodes=range(self.ranks), trainer_type=Untrained)

    def run_pass(self):
        """Returns how many samples the rank drew."""
        samples = self.task.samples
        units_per_pass = samples.length // self.engine.feed.passes
        samples.batch = min(samples.batch, units_per_pass)  # A short pass is one step.
        steps = range(units_per_pass // samples.batch)
        return self.engine.run(steps, lambda step: 0.0).samples
