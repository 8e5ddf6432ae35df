"""The sparse engine's memory, traffic and time."""

import math

import numpy as np

from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.engines.contract import Engine, Forecast, Strategy
from mpi_ps.engines.ps.exchange import Setup
from mpi_ps.engines.ps.optimizers import layers_for
from mpi_ps.engines.ps.sparse.engine import SparseEngine
from mpi_ps.engines.ps.sparse.examples import ExampleReader
from mpi_ps.engines.ps.sparse.heads import HeadedEngine
from mpi_ps.engines.ps.sparse.hops import Roads
from mpi_ps.engines.ps.sparse.stripes import FeatureStripes, Sample
from mpi_ps.engines.ps.workload import ServedWorkload
from mpi_ps.engines.trial import lone_step_seconds
from mpi_ps.models.kernel_forms import SparseForm

WORD_BYTES = 4
ENTRY_COPIES = 8  # That a rank holds at once: of two batches, as read, piled up, split and received.
RECORD_COPIES = 4
GRADIENT_COPIES = 3
WAITED_MESSAGES = 2  # The sums and the slopes. The entries travel a step ahead.
READING_SHARE = 0.25  # Of one rank's work. The rest is that of the servers.
# Of a core, in one hop.
ENTRY_SECONDS = 3e-9
RECORD_FLOAT_SECONDS = 1.5e-9
HOP_SECONDS = 150e-6
PEER_SECONDS = 0.2e-6  # For each rank or node that a hop leads to.


class SparseStrategy(Strategy):
    path = "the parameter server: compiled steps, in which entries travel to their weights"

    def __init__(self, workload: ServedWorkload, form: SparseForm, setup: Setup, ranks: Ranks) -> None:
        """Collective."""
        self.workload = workload
        self.form = form
        self.setup = setup
        self.reader = ExampleReader(workload.batches.data)
        self.roads = Roads(setup.topology, ranks.on_root(lambda: self._deal(len(setup.topology.replicas[0].servers))))

    def _sample(self) -> Sample:
        return Sample.of(self.reader, self.form.info.features)

    def _deal(self, servers: int) -> FeatureStripes:
        return FeatureStripes.dealt(self.form.info.features, servers, self._sample())

    def start(self, world: World) -> Engine:
        engine = HeadedEngine if self.form.head else SparseEngine
        return engine(self.form, self.workload.batches, self.setup, self.roads, world)

    @property
    def _row_bytes(self) -> int:
        layers = layers_for(self.setup.optimizer, self.setup.slices.params.values())
        return WORD_BYTES * layers * (self.form.outputs + self.form.factors)

    def work_seconds(self) -> float | None:
        alone = SparseStrategy(self.workload, self.form, self.setup.on_one_node(1), Ranks())
        return lone_step_seconds(alone.start, self._row_bytes * self.form.info.features)

    def forecast(self, measure: bool = False) -> Forecast:
        roads = self.roads
        stripes = roads.stripes
        sample = self._sample()
        batch = self.workload.batches.largest
        entries = batch * sample.entries_per_example
        entry_bytes = WORD_BYTES * self.reader.stride
        record = self.form.outputs + -(-self.form.factors // 8) * 8
        parts = batch * sample.parts_per_example(stripes.server_of)
        forecast = Forecast.empty(len(self.setup.topology.nodes), self._row_bytes * self.form.info.features)

        working_bytes = ENTRY_COPIES * entry_bytes * entries + RECORD_COPIES * WORD_BYTES * record * parts
        for rank in roads.workers:
            forecast.roles[rank] = "worker"
            forecast.memory[rank] += int(working_bytes / 2 / len(roads.workers))
            forecast.mapped[rank] += self.workload.mapped_bytes
        stripe_counts = np.bincount(stripes.server_of, minlength=len(roads.servers))
        for rank, count, load in zip(roads.servers, stripe_counts.tolist(), stripes.loads.tolist(), strict=True):
            held_bytes = count * stripes.length * self._row_bytes
            forecast.roles[rank] = "worker and server" if forecast.roles[rank] == "worker" else "server"
            forecast.holdings[rank] = f"{count} of {len(stripes)} stripes, {held_bytes / 1e6:.1f} MB"
            forecast.memory[rank] += held_bytes + int(working_bytes / 2 * load)

        hop_parts = [parts] if roads.splits_within_nodes and len(forecast.roles) > 1 else []
        if roads.spans_nodes:
            node_parts = batch * sample.parts_per_example(roads.server_node_of)
            self._add_traffic(forecast, entry_bytes * entries, WORD_BYTES * record * node_parts)
            hop_parts.append(node_parts)
        self._add_time(forecast, entries, [record * count for count in hop_parts])
        if self.form.head:
            self._add_head(forecast)
        return forecast

    def _add_head(self, forecast: Forecast) -> None:
        """Each worker holds it, and sends its gradient twice over in the sum."""
        slices = self.setup.slices
        workers = self.roads.workers
        head_bytes = WORD_BYTES * int(slices.sizes[slices.dense].sum())
        layers = layers_for(self.setup.optimizer, slices.params.values())
        logit_bytes = head_bytes // self.form.outputs * self.workload.batches.largest // len(workers)
        nodes = len(self.roads.nodes_with(workers))
        forecast.checkpoint_bytes += layers * head_bytes
        for rank in workers:
            forecast.memory[rank] += (layers + GRADIENT_COPIES) * head_bytes + logit_bytes
            forecast.send(rank, 2 * head_bytes * (1 - 1 / len(workers)), share_off_node=(nodes - 1) / len(workers))
        forecast.messages_per_step += 2 * math.log2(nodes)
        forecast.extra_seconds += HOP_SECONDS * math.log2(len(workers))

    def _add_traffic(self, forecast: Forecast, entry_bytes: float, record_bytes: float) -> None:
        """Of a whole batch. Only what leaves a node is a message."""
        roads = self.roads
        nodes = self.setup.topology.nodes
        server_loads = np.bincount([nodes[rank] for rank in roads.servers], roads.stripes.loads, len(nodes))
        worker_counts = np.bincount([nodes[rank] for rank in roads.workers], minlength=len(nodes))
        for rank in roads.workers:
            elsewhere = 1 - server_loads[nodes[rank]]
            forecast.send(rank, elsewhere * (entry_bytes + record_bytes) / len(roads.workers), share_off_node=1)
        for rank, load in zip(roads.servers, roads.stripes.loads, strict=True):
            elsewhere = 1 - worker_counts[nodes[rank]] / len(roads.workers)
            forecast.send(rank, elsewhere * load * record_bytes, share_off_node=1)
        forecast.messages_per_step = WAITED_MESSAGES
        forecast.overlap = READING_SHARE

    def _add_time(self, forecast: Forecast, entries: float, floats_by_hop: list[float]) -> None:
        roads = self.roads
        reading = READING_SHARE / len(roads.workers)
        serving = (1 - READING_SHARE) * roads.stripes.loads.max()
        is_colocated = roads.workers == roads.servers
        forecast.busiest_share = reading + serving if is_colocated else max(reading, serving)
        peers = len(roads.teams) + max(map(len, roads.teams))
        for floats in floats_by_hop:
            routing = ENTRY_SECONDS * entries + RECORD_FLOAT_SECONDS * floats
            forecast.extra_seconds += routing / len(roads.workers) + HOP_SECONDS + PEER_SECONDS * peers
