"""An engine that adds something to another, whichever that is; and the strategy that starts it."""

from collections.abc import Callable
from dataclasses import replace

from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Engine, Forecast, Rate, Stats, Strategy


class Wrapper(Engine):
    """Passes every call on. A subclass changes some."""

    def __init__(self, inner: Engine) -> None:
        self.inner = inner
        self.total_steps = inner.total_steps
        self.least_span = inner.least_span
        self.stride = inner.stride

    def run(self, steps: range, rate: Rate) -> Stats:
        return self.inner.run(steps, rate)

    def drain(self) -> None:
        self.inner.drain()

    def pieces(self) -> list[Piece]:
        return self.inner.pieces()

    def restored(self, step: int) -> None:
        self.inner.restored(step)

    def close(self) -> None:
        self.inner.close()


class AsEmbedding(Wrapper):
    """Gives the weights of a model on the parameter server the names that an embedding's tables have."""

    def pieces(self) -> list[Piece]:
        return [replace(piece, name=piece.name.removeprefix("weights/")) for piece in self.inner.pieces()]


class WrappedStrategy(Strategy):
    def __init__(
        self, inner: Strategy, wrap: Callable[[Engine, World], Engine], rank_bytes: int = 0, saved_bytes: int = 0
    ) -> None:
        """The wrapper takes `rank_bytes` on every rank, and adds `saved_bytes` to a checkpoint."""
        self.inner = inner
        self.wrap = wrap
        self.rank_bytes = rank_bytes
        self.saved_bytes = saved_bytes
        self.path = inner.path
        self.why_slower = inner.why_slower
        self.why_idle = inner.why_idle

    def start(self, world: World) -> Engine:
        return self.wrap(self.inner.start(world), world)

    def forecast(self, measure: bool = False) -> Forecast:
        forecast = self.inner.forecast(measure)
        forecast.memory = [memory + self.rank_bytes for memory in forecast.memory]
        forecast.checkpoint_bytes += self.saved_bytes
        return forecast

    def work_seconds(self) -> float | None:
        return self.inner.work_seconds()
