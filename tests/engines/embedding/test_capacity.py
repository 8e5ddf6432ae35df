import json
from types import SimpleNamespace

import pytest
from support import assert_same_bits, cli, errors, python

from mpi_ps.engines.embedding.blocks import choose_layout
from mpi_ps.engines.embedding.capacity import largest_default_step, most_ranks
from mpi_ps.engines.embedding.ranking import RankingTask, hub_count
from mpi_ps.engines.embedding.samples.epochs import LEAST_CELL_SAMPLES, EpochSamples
from mpi_ps.engines.embedding.task import Task

EPOCHS = 12


def triples_task(entities, arcs):
    graph = SimpleNamespace(facts={"nodes": entities, "arcs": arcs})
    samples = EpochSamples(graph, length=EPOCHS * arcs, batch=1000, dim=64, seed=0)
    return Task("entity", "entity", entities, dim=64, negatives=5, noise=None, samples=samples, seed=0)


@pytest.mark.parametrize("spans_nodes", [False, True])
@pytest.mark.parametrize("arcs", [10**5, 10**7, 10**10])
def test_every_cell_is_well_filled_and_visited_each_epoch_on_as_many_ranks_as_train(arcs, spans_nodes):
    task = triples_task(arcs // 4, arcs)
    layout = choose_layout(task, most_ranks(task), spans_nodes)
    passes = task.samples.passes(layout)
    assert passes >= EPOCHS
    cells = layout.ranks * layout.cells_per_rank
    assert task.samples.length / passes / cells >= LEAST_CELL_SAMPLES


def test_a_hundred_times_the_data_trains_on_ten_times_the_ranks_and_in_larger_steps():
    small = triples_task(10**7, 10**7)
    large = triples_task(10**7, 10**9)
    assert most_ranks(large) == pytest.approx(10 * most_ranks(small), rel=0.02)
    assert largest_default_step(small, 10**6) == 10**6
    assert largest_default_step(large, 10**6) > 4000 * most_ranks(large)


def test_a_softmax_gets_large_blocks_and_more_hubs_as_its_blocks_grow_in_number():
    samples = triples_task(40_000, 10**8).samples
    task = RankingTask("entity", "entity", 40_000, dim=64, negatives=5, noise=None, samples=samples, seed=0)
    assert most_ranks(task) == 4
    assert [hub_count(task, blocks) for blocks in (1, 4, 8, 18)] == [0, 512, 1536, 2048]


def test_ranks_that_the_data_is_too_small_for_stay_idle_and_the_log_and_plan_say_so(line, tmp_path):
    (tmp_path / "ring").write_text("".join(f"{i} {(i + 1) % 150}\n" for i in range(150)))
    few = line.fork("few", data__path=tmp_path / "ring", train__samples=50_000)
    many = few.fork("many")
    assert "training on" not in few.train(2).err
    assert "training on 2 of the 3 ranks" in many.train(3, code=75, run__stop_at_step=2).err
    many.train(3)
    assert [rank["samples"] > 0 for rank in many.status()["ranks"]] == [True, True, False]
    assert_same_bits(many.arrays(), few.arrays())
    plan = json.loads(cli("plan", *many.words(), "-n", 64, "--json").out)
    assert plan["training_ranks"] == 2
    assert "training on 2 of the 64 ranks" in plan["why_idle"]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("triples", {"model__dim": 16384, "model__group": 16384, "model__negatives": 16384}),
        ("triples", {"model__group": 1, "model__negatives": 16384, "train__batch": 30_000}),
        ("line", {"model__dim": 16384, "model__negatives": 1000, "train__engine": "columns"}),
    ],
)
def test_a_job_whose_working_memory_exceeds_ulimit_is_refused_at_the_start(request, kind, settings):
    run = request.getfixturevalue(kind)
    limited = "import resource; resource.setrlimit(resource.RLIMIT_AS, [3_000_000 << 10] * 2)\n"
    limited += "from mpi_ps.cli import main; exit(main())"
    result = python("-c", limited, "train", *run.words(**settings), code=2)
    [message] = errors(result)
    assert "the job needs about" in message
    assert "model.negatives" in message
