"""Keeps a script's modules and optimisers the same on all ranks. The script takes the steps itself."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import xxhash

from mpi_ps.base.arrays import Array
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.loading import load_pieces
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Engine
from mpi_ps.engines.fixed import FixedArrays
from mpi_ps.engines.ps.exchange import Setup
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.script.optimizer import ShardedOptimizer
from mpi_ps.engines.ps.settings import ServerSettings
from mpi_ps.engines.ps.summing import GradientSums
from mpi_ps.engines.ps.topology import Topology
from mpi_ps.errors import ConfigError
from mpi_ps.models.adapters.tensors import like, stored_array
from mpi_ps.models.script.gradients import LocalGradients
from mpi_ps.models.script.modules import ScriptModules

NORM_EPSILON = 1e-6  # As in torch.nn.utils.clip_grad_norm_.


def _rule_of_tables(modules: ScriptModules) -> OptimizerSettings:
    """Each table has its own kind, but they share Adam's betas."""
    betas = {tuple(table.group["betas"]) for table in modules.tables.values() if "betas" in table.group}
    if len(betas) > 1:
        raise ConfigError("the sparse tables have different betas; give them the same")
    first, second = betas.pop() if betas else (0, None)
    return OptimizerSettings(kind="sgd", momentum=first, beta2=second)


def _bytes_of(tensor: torch.Tensor) -> Array:
    return stored_array(tensor).reshape(-1).view(np.uint8)


def _set_bytes(tensor: torch.Tensor, raw: Array) -> None:
    tensor.data.copy_(like(tensor, raw))


class ScriptEngine(Engine):
    """Its methods are collective over workers and servers."""

    def __init__(
        self,
        modules: ScriptModules,
        optimizers: Sequence[ShardedOptimizer],
        topology: Topology,
        cluster: ServerSettings,
        seed: int,
        world: World,
    ) -> None:
        self.modules = modules
        self.optimizers = optimizers
        self.world = world
        self.everyone = Team(world, list(range(world.size)))
        self._take_first_values_of_root()

        whole = {name for own in optimizers if not own.is_elementwise for name in own.names}
        slices = Slices(modules.params(whole))
        self.sums = GradientSums(Setup(slices, topology, cluster, _rule_of_tables(modules), seed), world)
        for param in slices.params.values():
            param.init = None  # Else every rank would keep all the first values.
        for own in optimizers:
            own.take_blocks(self.sums.blocks)

        frozen = {name: stored_array(tensor) for name, tensor in modules.frozen.items()}
        self.fixed = FixedArrays(frozen, world, topology.nodes)
        modules.bind(self.fixed.arrays)
        self.gradients: LocalGradients | None = None
        if self.sums.is_worker:
            exchange = self.sums.exchange
            modules.bind(exchange.views(exchange.weights))
            self.gradients = LocalGradients(modules.trained, exchange.views(exchange.gradient))

    def _take_first_values_of_root(self) -> None:
        """Usually all ranks have built the same, and nothing needs to be sent."""
        if self.world.size == 1:
            return
        modules = self.modules
        tables = [table.param.init for table in modules.tables.values() if isinstance(table.param.init, np.ndarray)]
        tensors = [*(modules.trained | modules.frozen | modules.changing()).values(), *map(torch.from_numpy, tables)]
        digests = np.array([xxhash.xxh3_64_intdigest(_bytes_of(tensor).data) for tensor in tensors], np.uint64)
        differing_ranks = (digests != self.world.broadcast(digests)).astype(np.int64)
        self.everyone.add_up(differing_ranks)
        for number in np.flatnonzero(differing_ranks).tolist():
            _set_bytes(tensors[number], self.world.broadcast(_bytes_of(tensors[number])))

    # A step.

    def add_up(self) -> None:
        rows = {}
        without_gradient = set()
        if self.gradients:
            rows = {name: table.take_gradient() for name, table in self.modules.tables.items()}
            without_gradient = self.gradients.fill_buffers()
            without_gradient |= {name for name, (numbers, _) in rows.items() if not len(numbers)}
        self.sums.add_up(rows, without_gradient)

    def clip(self, names: set[str], max_norm: float) -> float:
        """Returns the norm before clipping."""
        parts = self.sums.summed(names)
        squares = np.array([sum(float(np.vdot(part, part)) for part in parts)], np.float64)
        self.everyone.add_up(squares)
        norm = math.sqrt(squares[0])
        factor = np.float32(max_norm / (norm + NORM_EPSILON))
        if factor < 1:
            for part in parts:
                part *= factor
        return norm

    def begin_update(self, number: int) -> None:
        """After it, a worker lets that optimiser take its step, and calls `end_update`. A server does both here."""
        own = self.optimizers[number]
        settings = self.world.broadcast(own.settings())
        if not self.world.is_root:  # A scheduler may have seen another loss on each rank.
            own.use_settings(settings)
        if shard := self.sums.shard:
            own.attach_gradients(shard.reached)
            for name, table in self.modules.tables.items():
                if name in own.names:
                    shard.update_rows(name, float(table.group["lr"]))
        if not self.sums.is_worker:
            own.optimizer.step()
            self.end_update()

    def end_update(self) -> None:
        self.sums.share_weights()
        if self.world.size > 1 and self.modules.buffer_names:  # They are rank 0's, as under DDP.
            buffers = self.modules.buffers().values()
            of_root = self.world.broadcast([_bytes_of(tensor) for tensor in buffers] if self.world.is_root else [])
            for tensor, raw in zip(buffers, of_root, strict=True):
                _set_bytes(tensor, raw)
        if self.sums.is_worker:
            self.modules.take_weights()

    # Checkpoints.

    def _changing_pieces(self) -> list[Piece]:
        """As bytes, since a buffer may have any type, and infinite values."""
        pieces = []
        for name, tensor in self.modules.changing().items():
            raw = _bytes_of(tensor)
            pieces.append(Piece(f"bytes/{name}", raw.shape, range(len(raw)), raw, copy=not self.world.is_root))
        return pieces

    def _trained_pieces(self) -> list[Piece]:
        return self.sums.exchange.pieces() + [piece for own in self.optimizers for piece in own.pieces()]

    def pieces(self) -> list[Piece]:
        return self._trained_pieces() + self._changing_pieces()

    def start_from(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            for own in self.optimizers:
                own.make_room(checkpoint)
            changing = self._changing_pieces()
            load_pieces(checkpoint, [*self._trained_pieces(), *changing, *self.fixed.pieces()], self.world)
            for tensor, piece in zip(self.modules.changing().values(), changing, strict=True):
                _set_bytes(tensor, piece.data)
            for own in self.optimizers:
                own.restored()
        self.sums.restored()
        if self.sums.is_worker:
            self.modules.take_weights(frozen_too=True)

    def close(self) -> None:
        self.sums.exchange.close()
        self.fixed.close()
        self.everyone.close()
