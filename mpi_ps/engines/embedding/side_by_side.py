"""Several models in one run, such as the two orders of LINE."""

from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.engines.contract import Engine, Rate, Stats


class SideBySide(Engine):
    """Independent engines that each run the same steps. It owns the team in whose memory they work."""

    def __init__(self, engines: list[Engine], team: Team) -> None:
        self.engines = engines
        self.team = team
        self.total_steps = engines[0].total_steps

    def run(self, steps: range, rate: Rate) -> Stats:
        stats = Stats()
        for engine in self.engines:
            stats += engine.run(steps, rate)
        return stats

    def pieces(self) -> list[Piece]:
        return [piece for engine in self.engines for piece in engine.pieces()]

    def drain(self) -> None:
        for engine in self.engines:
            engine.drain()

    def restored(self, step: int) -> None:
        for engine in self.engines:
            engine.restored(step)

    def close(self) -> None:
        self.team.close()
