import pytest
from support import ROOT, errors, python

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
