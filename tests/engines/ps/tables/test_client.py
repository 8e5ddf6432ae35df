import math
from dataclasses import replace

import pytest
from support import ROOT, errors, python

from mpi_ps import ConfigError
from mpi_ps.engines.ps.tables.room import Room, require_room

VERBS = """
import sys
import numpy as np
import mpi_ps

def work(client):
    n, total = client.workers, client.workers * (client.workers + 1) / 2
    a, b = client.table("a", (5000, 40)), client.table("b", (5000, 40), scale=2)
    a.push(client.worker + 1)
    a.push([[1.0], [2.0], [5.0]], rows=[4999, 4999, 0])
    expected = np.full((5000, 40), total, np.float32)
    expected[[4999, 0]] += [[3 * n], [5 * n]]
    np.testing.assert_array_equal(a.pull(version=2 * n), expected)  # It waits for the other workers' pushes.
    np.testing.assert_array_equal(a.pull([4999, 1, 0, 1]), expected[[4999, 1, 0, 1]])
    assert (a.sum(), a.min(), a.max(), a.dot(b)) == (expected.sum(), total, total + 5 * n, 2 * expected.sum())
    assert abs(b.norm() - np.sqrt(4 * 200_000)) < 1e-6 and sum(a.call("above", total)) == 80
    client.barrier()
    if client.worker == 0:
        a.axpy(-total / 2, b)
        a.scale(2)
        b.fill(7)
        assert (a.nnz(), a.max(), b.min()) == (80, 10 * n, 7)
        w = client.table("w", (3,), optimizer={"kind": "adam", "lr": 0.5})
        w.push([4.0, -4.0], rows=[0, 2])
        np.testing.assert_allclose(w.pull(), [-0.5, 0, 0.5], rtol=1e-5)
        print("checked")

mpi_ps.serve(work, int(sys.argv[1]), {"above": lambda values, bound: (values > bound).sum()})
"""


@pytest.mark.parametrize(("ranks", "servers"), [(0, 0), (3, 0), (4, 2)])
@pytest.mark.mpi
def test_every_verb_matches_its_closed_form(ranks, servers):
    assert python("-c", VERBS, servers, ranks=ranks).out.strip() == "checked"


def test_a_mistake_on_a_worker_ends_the_job():
    code = "import mpi_ps; mpi_ps.serve(lambda client: client.table('t', (3,)).call('summ'), servers=1)"
    assert "did you mean sum?" in errors(python("-c", code, ranks=2, code=70))[0]


def test_the_pagerank_example_matches_numpy():
    import numpy as np

    from examples import pagerank

    (sources, targets), rank = pagerank.edges(), np.full(pagerank.NODES, 1 / pagerank.NODES)
    for _ in range(20):
        rank = 0.15 / len(rank) + 0.85 * np.bincount(targets, rank[sources] / 5, len(rank))
    printed = python(ROOT / "examples/pagerank.py", ranks=3).out
    assert float(printed.split()[-1]) == pytest.approx(rank.max(), abs=1e-3)


HUGE = """
import numpy as np, mpi_ps

def work(client):
    table = client.table("t", (2**19 + 5, 1024))
    values = np.zeros(table.shape, np.float32)
    values[[0, 2**18, -1], -1] = 1, 2, 3
    table.push(values)
    del values
    print(table.sum(), table.pull()[[0, 2**18, -1], -1].tolist())

mpi_ps.serve(work, servers=1)
"""


def test_a_message_past_two_gibibytes_arrives_whole():
    import psutil

    if psutil.virtual_memory().available < 12e9:
        pytest.skip("needs 12 GB of free memory")
    assert python("-c", HUGE, ranks=2).out.strip() == "6.0 [1.0, 2.0, 3.0]"


def test_every_verb_works_where_mpi_allows_no_threads():
    assert python("-c", VERBS, 0, ranks=2, env={"MPI4PY_RC_THREAD_LEVEL": "funneled"}).out.strip() == "checked"


def test_a_random_table_has_a_useful_scale_and_a_constant_one_is_zero():
    code = "import mpi_ps; print(*mpi_ps.serve(lambda c: [c.table(i, (999, 9), i).pull().std() for i in sys.argv[1:]]))"
    spreads = python("-c", f"import sys; {code}", "gaussian", "uniform", "constant").out.split()
    assert list(map(float, spreads)) == pytest.approx([1, 3**-0.5, 0], abs=0.03)


MISTAKES = """
import numpy as np, pytest
import mpi_ps

def work(client):
    table = client.table("t", (40_000, 4))
    if client.worker == 0:
        mask = np.arange(40_000) % 9_999 == 0
        table.push(np.arange(1, 6)[:, None], mask)
        assert table.pull(mask)[:, 0].tolist() == table.pull(np.flatnonzero(mask))[:, 3].tolist() == [1, 2, 3, 4, 5]
        assert table.sum() == 60 and table.pull([9999.0])[0, 0] == 2 and table.pull([]).shape == (0, 4)
        for rows in ([1.7], [np.nan], ["1"], [True, False], [-1], [2**64 - 1], slice(3)):
            with pytest.raises(IndexError, match="table t "):
                table.pull(rows)
            with pytest.raises(IndexError, match="table t "):
                table.push(1, rows)
        with pytest.raises(mpi_ps.TrainingError, match=r"table t holds nan, at .1, 0. of its values; nothing"):
            table.push([[1], [np.nan]], [0, 39_999])
        assert table.sum() == 60
    with pytest.raises(mpi_ps.ConfigError, match="table big .* the limit is 274,877,906,944"):
        client.table("big", (2**40, 8))
    with pytest.raises(mpi_ps.ConfigError, match="table big .* needs 1,649.27 GB of memory"):
        client.table("big", (2**34, 8), optimizer={"kind": "adam"})
    for shape in [(), (0, 3), (2.5,)]:
        with pytest.raises(mpi_ps.ConfigError, match="whole sizes"):
            client.table("big", shape)
    client.barrier()
    assert client.table("big", (3,)).pull().tolist() == [0, 0, 0]
    print("checked")

mpi_ps.serve(work)
"""


def test_masks_name_rows_and_mistakes_are_refused_by_the_tables_name_and_change_nothing():
    assert python("-c", MISTAKES, ranks=2).out.count("checked") == 2


def test_a_table_that_overflows_is_named_and_no_rate_is_blamed():
    code = "import mpi_ps; mpi_ps.serve(lambda client: client.table('t', (3,)).push([3e38, 3e38], [1, 1]), servers=1)"
    [message] = errors(python("-c", code, ranks=2, code=70))
    assert "table t holds NaN or infinity" in message and "lr" not in message


def test_a_tables_room_counts_each_nodes_servers_what_they_hold_and_ulimit():
    def fits(gigabytes, *rooms):
        try:
            require_room("t", (gigabytes * 1000, 250_000), 1, list(rooms))
        except ConfigError:
            return False
        return True

    first = Room("first", node_limit=10 * 10**9, used=10**9, address_space=math.inf)
    assert fits(8, first, first) and not fits(9, first, first)
    assert fits(18, first, replace(first, host="second")) and not fits(19, first, replace(first, host="second"))
    assert not fits(2, replace(first, address_space=10**9))
