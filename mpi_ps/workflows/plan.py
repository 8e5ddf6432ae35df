"""What a job will need, before it is queued."""

from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from mpi_ps.base.raw_config import ConfigSource, Overrides, RawConfig
from mpi_ps.checkpoint.reader import newest_readable
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.contract import Allocation, Forecast, Strategy
from mpi_ps.errors import ConfigError
from mpi_ps.kinds import kind_for
from mpi_ps.workflows.resume import resumed_kind

MAX_RANKS = 1 << 16
CURVE_NODES = 64
PAYING_POWER = 1 / 3  # Twice the nodes pay if they are quicker by this power of 2, which is a quarter.
TCP_SECONDS = 2e-9  # Of a core, to send a byte and receive one.
FASTEST_TCP = 25  # Gbit/s. A faster link is taken to have RDMA, which costs the cores nothing.


def network_seconds(forecast: Forecast, ranks_per_node: int, gigabits: float, latency: float) -> float:
    """A step's time on the wire, if all that leaves a node crosses its one link."""
    if len(forecast.roles) <= ranks_per_node:
        return 0.0
    busiest = max(_by_node(forecast.network_bytes, ranks_per_node))
    return busiest * 8 / (gigabits * 1e9) + forecast.messages_per_step * latency


def step_seconds(work_seconds: float, forecast: Forecast, network: float, gigabits: float) -> float:
    """Computing, and the part of the network's time that it does not hide."""
    compute = work_seconds * forecast.busiest_share + forecast.extra_seconds
    if gigabits <= FASTEST_TCP:
        compute += TCP_SECONDS * max(forecast.network_bytes)
    return compute + max(0, network - forecast.overlap * compute)


def _node_counts(asked: int, ranks_per_node: int) -> list[int]:
    """Powers of two, and the count that was asked about."""
    most = min(max(CURVE_NODES, asked), MAX_RANKS // ranks_per_node)
    return sorted({asked, *(1 << power for power in range(most.bit_length()))})


def nodes_that_pay(seconds_by_nodes: dict[int, float]) -> int:
    """The last count up to which each step to the next has paid."""
    counts = sorted(seconds_by_nodes)
    for fewer, more in pairwise(counts):
        gain = seconds_by_nodes[fewer] / seconds_by_nodes[more]
        if gain < (more / fewer) ** PAYING_POWER:
            return fewer
    return counts[-1]


def _by_node(values: list[Any], ranks_per_node: int) -> list[Any]:
    return [sum(values[first : first + ranks_per_node]) for first in range(0, len(values), ranks_per_node)]


def plan(
    source: ConfigSource, overrides: Overrides, ranks: int, ranks_per_node: int, gigabits: float, latency: float
) -> dict[str, Any]:
    """Prepares the data in the run folder, where the job will find it, to learn its size."""
    if ranks > MAX_RANKS or not gigabits > 0 or not latency >= 0:
        raise ConfigError(f"plan takes up to {MAX_RANKS:,} ranks, a positive --bandwidth and a --latency of at least 0")
    raw_config = RawConfig(source, overrides)
    run_dir = Path(kind_for(raw_config).config.run.dir)
    saved = newest_readable(run_dir)
    kind = resumed_kind(raw_config, saved)
    config = kind.config
    job = kind.job(Inputs(run_dir))
    job.inherit(saved)

    cluster = config.cluster

    def strategy_on(rank_count: int) -> Strategy:
        return job.strategy(Allocation.even(rank_count, cluster.ranks_per_node or ranks_per_node, cluster.threads or 1))

    strategy = strategy_on(ranks)
    forecast = strategy.forecast(measure=True)
    network = network_seconds(forecast, ranks_per_node, gigabits, latency)
    work_seconds = strategy.work_seconds()
    seconds_by_nodes = {}
    for nodes in _node_counts(-(-ranks // ranks_per_node), ranks_per_node) if work_seconds else ():
        with suppress(ConfigError):  # So few ranks may not fit the config's servers.
            other = strategy_on(nodes * ranks_per_node).forecast()
            other_network = network_seconds(other, ranks_per_node, gigabits, latency)
            seconds_by_nodes[nodes] = job.total_steps * step_seconds(work_seconds or 0, other, other_network, gigabits)
    return {
        "steps": job.total_steps,
        "ranks": [
            {
                "rank": rank,
                "role": forecast.roles[rank],
                "holds": forecast.holdings[rank],
                "memory": forecast.memory[rank] + forecast.mapped[rank],
                "bytes_per_step": forecast.bytes_per_step[rank],
            }
            for rank in range(ranks)
        ],
        "training_ranks": ranks - forecast.roles.count("idle"),
        "path": strategy.path,
        "why_slower": strategy.why_slower,
        "why_idle": strategy.why_idle,
        "node_memory": max(_by_node(forecast.memory, ranks_per_node)),
        "bytes_per_step": sum(forecast.bytes_per_step),
        "network_bytes_per_step": sum(forecast.network_bytes),
        "network_seconds_per_step": network,
        "seconds_per_step": step_seconds(work_seconds, forecast, network, gigabits) if work_seconds else None,
        "seconds_by_nodes": [{"nodes": nodes, "seconds": seconds} for nodes, seconds in seconds_by_nodes.items()],
        "nodes_that_pay": nodes_that_pay(seconds_by_nodes) if seconds_by_nodes else None,
        "checkpoint_bytes": forecast.checkpoint_bytes,
    }
