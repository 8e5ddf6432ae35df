import cProfile
import pstats
import tracemalloc

import pytest
from simulated_rank import MODELS, SimulatedRank

FEW_RANKS = 64
FACTOR = 8  # The larger job has so many times the ranks.
CELL_SAMPLES = 4
FIXED_BYTES = 4 << 20  # The buffers through which blocks travel.


def costs_of_a_pass(model, ranks):
    rank = SimulatedRank(model, ranks, CELL_SAMPLES)
    tracemalloc.start()
    with cProfile.Profile() as profile:
        rank.start()
        samples = rank.run_pass()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert samples == pytest.approx(CELL_SAMPLES * rank.engine.layout.cells_per_rank, rel=0.2)
    stats = pstats.Stats(profile)
    functions = stats.get_stats_profile().func_profiles
    return {
        "bytes": peak - FIXED_BYTES,
        "calls": stats.total_calls,
        "messages": rank.comm.messages,
        "lists of all ranks' blocks": int(functions["blocks_by_rank"].ncalls),
    }


@pytest.mark.parametrize("model", MODELS)
def test_a_ranks_memory_calls_and_messages_for_a_pass_grow_no_faster_than_the_ranks(model):
    few = costs_of_a_pass(model, FEW_RANKS)
    many = costs_of_a_pass(model, FACTOR * FEW_RANKS)
    assert many["lists of all ranks' blocks"] == few["lists of all ranks' blocks"]
    for name in ("bytes", "calls", "messages"):
        assert 0 < many[name] < 1.2 * FACTOR * few[name], name
