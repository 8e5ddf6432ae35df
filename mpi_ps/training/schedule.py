"""Learning rates as pure functions of the step."""

import math
from typing import Literal

from mpi_ps.base.settings import NonNegative, Positive, Settings, Whole


class ScheduleSettings(Settings):
    kind: Literal[
        "fixed", "step", "exponential", "linear", "inverse", "inverse-t", "list", "cosine", "decay", "divide", "recover"
    ] = "fixed"
    """How the rate moves. `divide` cuts it when validation does not improve; `recover` also reloads the best model."""
    every: Positive = 1000
    """Steps between cuts (`step`), to halve (`exponential`), or the time constant (`inverse-t`)."""
    gamma: Positive = 0.5
    """The factor of each cut (`step`, `divide`, `recover`), or the slope per step (`inverse`) or example (`decay`)."""
    power: Positive = 1.0
    """The exponent of `inverse`."""
    final: NonNegative = 0.0
    """The last rate as a share of `optimizer.lr` (`linear`, `cosine`)."""
    minimum: NonNegative = 0.0
    """The rate never falls below this."""
    points: list[tuple[Whole, NonNegative]] = []
    """For `list`: `[step, rate]` pairs; each rate holds from its step on."""
    warmup: Whole = 0
    """Steps over which the rate first rises linearly."""

    def rate(self, base: float, step: float, total_steps: int, examples_per_step: float) -> float:
        steps_since_warmup = max(0.0, step - self.warmup)
        done = min(1.0, steps_since_warmup / max(1, total_steps - self.warmup))
        match self.kind:
            case "step":
                value = base * self.gamma ** (step // self.every)
            case "exponential":
                value = base * 0.5 ** (step / self.every)
            case "linear":
                value = base * (1 + (self.final - 1) * done)
            case "cosine":
                value = base * (self.final + (1 - self.final) * (1 + math.cos(math.pi * done)) / 2)
            case "inverse":
                value = base * (1 + self.gamma * step) ** -self.power
            case "inverse-t":
                value = base / (1 + step / self.every)
            case "decay":
                value = base / (1 + step * examples_per_step * self.gamma)
            case "list":
                reached = [(start, rate) for start, rate in self.points if start <= step]
                _, value = max(reached, default=(0, base))
            case _:
                value = base
        warmup_share = min(1.0, (step + 1) / max(1, self.warmup))
        return max(self.minimum, value) * warmup_share
