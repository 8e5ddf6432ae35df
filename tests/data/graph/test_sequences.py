from collections import Counter, defaultdict
from functools import partial

import hypothesis.strategies as st
import numpy as np
import pytest
from hypothesis import given, settings
from support import on_threads

from mpi_ps.data.graph.pairs import prepare_pairs
from mpi_ps.data.graph.settings import SequenceSettings
from mpi_ps.data.prepared import split_names, write_prepared

EVENTS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9), st.integers(1, 4)), min_size=1, max_size=60)


@settings(max_examples=15)
@given(rows=EVENTS, ranks=st.integers(1, 3), leave_one_out=st.booleans())
def test_items_follow_their_times_and_then_the_file_on_any_ranks(tmp_path_factory, rows, ranks, leave_one_out):
    folder = tmp_path_factory.mktemp("events")
    lines = [f"u{user},i{item},2024-03-0{day}\n" for user, item, day in rows]
    (folder / "log.csv").write_text("user,item,date\n" + "".join(lines))
    build = partial(prepare_pairs, [folder / "log.csv"], SequenceSettings(path="", leave_one_out=leave_one_out))
    data = on_threads(ranks, lambda job_ranks: write_prepared(folder / "data", "sequences", build, job_ranks))

    expected = defaultdict(list)
    for user, item, _ in sorted(rows, key=lambda row: row[2]):
        expected[f"u{user}"].append(f"i{item}")
    ids = np.array(split_names(data["ids"]))
    found = np.split(ids[data["targets"]], data["offsets"][1:-1])
    assert dict(zip(split_names(data["user_ids"]), map(list, found), strict=True)) == expected

    trained = [items[: max(1, len(items) - 2 * leave_one_out)] for items in expected.values()]
    assert data.facts["examples"] == sum(len(items) - 1 for items in trained)
    users_of = Counter(item for items in trained for item in set(items))
    assert data["degree"].tolist() == [users_of[item] for item in ids]


@pytest.mark.parametrize("times", [(45364.7, 45360.1, 45372.6), (7, 2, 11)], ids=["spreadsheet days", "counted days"])
def test_any_numbers_under_the_name_of_a_time_give_the_order(tmp_path, times):
    lines = [f"u,{item},{time}\n" for item, time in zip("bac", times, strict=True)]
    (tmp_path / "log.csv").write_text("user,item,timestamp\n" + "".join(lines))
    build = partial(prepare_pairs, [tmp_path / "log.csv"], SequenceSettings(path=""))
    data = on_threads(1, lambda job_ranks: write_prepared(tmp_path / "data", "sequences", build, job_ranks))
    assert list(np.array(split_names(data["ids"]))[data["targets"]]) == ["a", "b", "c"]
