import cProfile
import pstats
import tracemalloc

import pytest
from simulated_rank import MODELS, SimulatedRank

FEW_RANKS = 64
MORE = 8
FIXED_BYTES = 4 << 20  # The buffers through which blocks travel.


def costs_of_a_pass(model, ranks):
    rank = SimulatedRank(model, ranks, cell_samples=4)
    tracemalloc.start()
    with cProfile.Profile() as profile:
        rank.start()
        samples = rank.run_pass()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert samples == pytest.approx(4 * rank.engine.layout.cells_per_rank, rel=0.2)
    calls = pstats.Stats(profile).get_stats_profile().func_profiles
    return {
        "bytes": peak - FIXED_BYTES,
        "calls": pstats.Stats(profile).total_calls,
        "messages": rank.comm.messages,
        "lists of all ranks' blocks": int(calls["needed"].ncalls),
    }


@pytest.mark.parametrize("model", MODELS)
def test_a_ranks_memory_calls_and_messages_for_a_pass_grow_no_faster_than_the_ranks(model):
    few = costs_of_a_pass(model, FEW_RANKS)
    many = costs_of_a_pass(model, MORE * FEW_RANKS)
    assert many["lists of all ranks' blocks"] == few["lists of all ranks' blocks"]
    for name in ("bytes", "calls", "messages"):
        assert 0 < many[name] < 1.2 * MORE * few[name], name
