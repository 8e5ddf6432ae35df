"""The runs of a sweep: every combination of the values of some keys."""

import math
from collections.abc import Sequence
from itertools import product

from mpi_ps.errors import ConfigError

MAX_RUNS = 1000


def combinations(sweeps: Sequence[str]) -> list[list[str]]:
    """From texts like section.key=a,b,c to each run's key=value settings. A comma inside [ ] stays."""
    choices: dict[str, list[str]] = {}
    for sweep in sweeps:
        key, equals, values = sweep.partition("=")
        if not equals or key in choices:
            raise ConfigError(f"--sweep {sweep}: write it as section.key=a,b,c, and give each key once")
        choices[key], depth = [], 0
        for part in values.split(","):
            choices[key].append(f"{choices[key].pop()},{part}" if depth > 0 else f"{key}={part}")
            depth += part.count("[") - part.count("]")
    if math.prod(map(len, choices.values())) > MAX_RUNS:
        raise ConfigError(f"a sweep has at most {MAX_RUNS} runs; give fewer values")
    return [list(settings) for settings in product(*choices.values())] if choices else []
