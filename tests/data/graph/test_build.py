from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import edges_of, prepared_graph

from mpi_ps import DataError
from mpi_ps.data.files import text

WEIGHTS = st.sampled_from([[""], ["", "0", "2"], ["0.1", "0.7", "3e-20", "1e9"]])


@settings(max_examples=20)
@given(
    st.integers(0, 99),
    WEIGHTS,
    st.booleans(),
    st.sampled_from([0, 0.2]),
    st.integers(1, 4),
    st.lists(st.integers(0, 300), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_the_graph_is_the_same_for_any_ranks_memory_and_split_into_files(
    tmp_path_factory, monkeypatch, seed, weights, directed, holdout, ranks, cuts, end
):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("parts")
    rows = [(*(f"node-{n}" for n in random.zipf(1.3, 2) % 150), random.choice(weights)) for _ in range(300)]
    lines, header = (
        [" ".join(row) + end for row in rows],
        f"from to{' weight' * (weights[0] != '')}{end}" * (len(weights) != 3),
    )
    (folder / "whole").write_bytes((header + "".join(lines)).encode())
    (folder / "parts").mkdir()
    for number, part in enumerate(np.split(lines, sorted(cuts))):
        (folder / f"parts/data_{3 * number}.txt").write_bytes((header + "".join(part)).encode())
    plain = prepared_graph(folder / "whole", folder / "a", directed=directed, holdout=holdout)
    monkeypatch.setattr(text, "CHUNK_BYTES", 500)
    split = prepared_graph(folder / "parts", folder / "b", ranks, 80_000, directed=directed, holdout=holdout)
    monkeypatch.undo()
    assert (split.checksums, split.facts) == (plain.checksums, plain.facts)
    expected = Counter()
    for source, target, weight in rows:
        for arc in {(source, target), (source, target) if directed else (target, source)}:
            expected[arc] += float(weight or 1)
    assert holdout or edges_of(split)[1] == +expected
    assert (np.diff(split["degree"]) <= 0).all()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_first_error_is_named_with_its_line_whichever_rank_meets_it(tmp_path, end):
    lines = ["1 2 3"] * 9000
    lines[5000], lines[8000] = "1 2 -1", "1"
    (tmp_path / "g").write_bytes(end.join(lines).encode())
    with pytest.raises(DataError, match=r"g:5001: weight"):
        prepared_graph(tmp_path / "g", tmp_path / "out", 4)
    assert [path.name for path in tmp_path.iterdir()] == ["g"]
