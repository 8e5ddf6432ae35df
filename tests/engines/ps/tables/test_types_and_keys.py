import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, errors, python

from mpi_ps.engines.ps.tables import keys
from mpi_ps.engines.ps.tables.addressing import RowKeys

VERBS = """
import sys
import numpy as np
import pytest
import mpi_ps
from numpy.testing import assert_array_equal

def work(client):
    n = client.workers
    counts = client.table("counts", (70_000,), scale=2**60, dtype="int64")
    sums = client.table("sums", (3, 2), init=np.full((3, 2), 2.0**24), dtype="float64")
    given = np.arange(200_000, dtype=np.float32).reshape(-1, 2)
    table = client.table("given", given.shape, init=given)
    words = client.table("words", (None,), keys="text", dtype="int64")
    ids = client.table("ids", (None, 3), "gaussian", keys="uint64", optimizer={"kind": "adagrad", "lr": 0.5})
    first = ids.pull([2**64 - 1, 5, 2**64 - 2])
    assert len(set(first.ravel())) == 9
    client.barrier()

    later = counts.start_pull([69_999, 0], version=100 * n)  # The requests after it are answered before it.
    assert not later.done()
    for _ in range(100):
        counts.start_push(1, rows=[69_999])
        sums.start_push(1)
    words.start_push([1, 2, 3, 4], rows=["é", "", "é", f"w\\0{client.worker}"]).wait()
    if client.worker == 0:
        ids.push(-3, rows=[5])
    assert later.wait().tolist() == [2**60 + 100 * n, 2**60]
    client.barrier()

    assert_array_equal(sums.pull(), np.full((3, 2), 2**24 + 100 * n))
    assert counts.max() == 2**60 + 100 * n and words.sum() == 10 * n
    assert_array_equal(table.pull(), given)
    assert sum(table.call("among", np.array([3, 199_999, -1]))) == 2
    found = dict(zip(*(part.tolist() for part in words.items())))
    assert found == {"é": 4 * n, "": 2 * n} | {f"w\\0{worker}": 4 for worker in range(n)}
    np.testing.assert_allclose(ids.pull([5, 2**64 - 1]), [first[1] + 0.5, first[0]], atol=1e-6)
    with pytest.raises(mpi_ps.TrainingError, match="holds 0.5.*int64"):
        counts.push(0.5, rows=[0])
    with pytest.raises(IndexError, match="are texts"):
        words.pull([1])
    with pytest.raises(IndexError, match="from 0 to"):
        ids.pull([-1])
    if client.worker == 0:
        print(first.tolist())

mpi_ps.serve(work, int(sys.argv[1]), {"among": lambda values, wanted: np.isin(values, wanted).sum()})
"""


@pytest.mark.mpi
def test_wide_values_keys_arrays_and_handles_match_their_closed_forms_on_any_servers():
    layouts = [(0, 0), (3, 0), (4, 2)]
    first_values = {python("-c", VERBS, servers, ranks=ranks).out for ranks, servers in layouts}
    assert len(first_values) == 1


RESUMING = """
import sys
import numpy as np
import mpi_ps

def work(client):
    words = client.table("words", (None, 2), "uniform", keys="text", optimizer={"kind": "adam", "lr": 0.1})
    counts = client.table("counts", (None,), keys="int64", dtype="int64")
    for turn in range(client.state.get("turn", 0), int(sys.argv[2])):
        if client.worker == 0:
            words.start_push(np.arange(300)[:, None] - 50 * turn, rows=[f"w{i + turn}" for i in range(300)])
            counts.start_push(2**55 + 1, rows=[-(2**63), turn])
        client.checkpoint({"turn": turn + 1})
    if client.worker == 0:
        print([part.tolist() for table in (words, counts) for part in table.items()])

mpi_ps.serve(work, run_dir=sys.argv[1])
"""


def test_tables_with_keys_resume_on_other_servers(tmp_path):
    python("-c", RESUMING, tmp_path / "parts", 2, ranks=3)
    resumed = python("-c", RESUMING, tmp_path / "parts", 4, ranks=2).out
    assert resumed == python("-c", RESUMING, tmp_path / "whole", 4).out
    assert str(4 * (2**55 + 1)) in resumed


def test_a_count_that_overflows_ends_the_job():
    work = "lambda client: client.table('t', (1,), scale=2**62, dtype='int64').push(2**62)"
    assert "table t overflows" in errors(python("-c", f"import mpi_ps; mpi_ps.serve({work})", code=70))[0]


@given(st.lists(st.text(max_size=3)), st.integers(1, 5))
def test_each_text_key_goes_once_to_its_own_server(texts, servers):
    addressed = RowKeys("t", "text", servers).address(texts)
    arrived = [keys.unpacked(*arrays, "text") for arrays in addressed.by_server]
    assert sorted(np.concatenate(arrived)) == sorted(set(texts))
    assert addressed.route.as_asked(np.concatenate(arrived)).tolist() == texts
    for server, own in enumerate(arrived):
        assert set(keys.owners_of(own, servers)) <= {server}


def test_the_kmeans_example_matches_scikit_learn():
    from sklearn.cluster import KMeans

    from examples import kmeans

    points = kmeans.all_points()
    expected = KMeans(kmeans.CLUSTERS, init=points[: kmeans.CLUSTERS], max_iter=kmeans.ROUNDS, tol=0).fit(points)
    printed = python(ROOT / "examples/kmeans.py", ranks=3).out
    np.testing.assert_allclose(json.loads(printed), expected.cluster_centers_, atol=1e-9)
