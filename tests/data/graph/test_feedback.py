"""Counts, ratings and labels beside a user and an item; and what a holdout leaves of each id."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import on_threads

from mpi_ps import DataError
from mpi_ps.data.graph.adjacency import arcs, preparer
from mpi_ps.data.graph.arcs import unpack
from mpi_ps.data.graph.settings import GraphSettings, PairSettings, TripleSettings
from mpi_ps.data.prepared import split_names, write_prepared


def prepared(folder, text, schema=PairSettings, ranks=1, **keys):
    (folder / "data.csv").write_text(text)
    options = schema(path="", **keys)
    kind, prepare = preparer(options)
    build = partial(prepare, [folder / "data.csv"], options)
    return on_threads(ranks, lambda job_ranks: write_prepared(folder / "out", kind, build, job_ranks, 10**6))


def named(graph, pairs):
    users = split_names(graph["user_ids"])
    items = split_names(graph["ids"])
    return {(users[user], items[item]) for user, item in pairs}


def liked(graph):
    return named(graph, [pair for pairs, _ in arcs(graph) for pair in pairs])


def disliked(graph):
    return named(graph, unpack(graph["disliked"])) if "disliked" in graph else set()


@pytest.mark.parametrize(
    ("header", "values", "keys", "lowest_liked", "reading"),
    [
        ("", [1, 5, 1, 5], {}, 5, "ratings"),
        ("", [0.5, 2.5, 3, 4, 5], {}, 3, "ratings"),
        ("", [2, 5, 6, 10], {}, 6, "ratings"),
        ("", [1, 0, 0, 0], {}, 1, "ratings"),
        ("", [1] * 8 + [2, 2, 3, 5], {}, 1, "counts"),
        ("", [1, 1, 1], {}, 1, "counts"),
        ("", [0, 1, 5, 5, 70], {}, 1, "counts"),
        ("user,item,plays", [1, 5, 1, 5], {}, 1, "counts"),
        ("user,item,duration", [1, 5, 1, 5], {}, 1, "counts"),
        ("user,item,vote,timestamp", [1, 5, 1, 5], {}, 5, "ratings"),
        ("user,item,target,timestamp", [0, 1, 0], {}, 1, "ratings"),
        ("user,item,rating,timestamp", [1, 2, 3, 4], {}, 3, "ratings"),
        ("user,item,rating", [1, 2, 3, 5] * 50 + [99], {}, 3, "ratings"),
        ("user,item,rating", [1, 1, 1], {}, 1, "ratings"),
        ("user_id,item_id,label", [0, 1, 0], {}, 1, "ratings"),
        ("", [1, 5, 1, 5], {"values": "counts"}, 1, "counts"),
        ("", [20, 50, 60, 100], {"values": "ratings"}, 60, "ratings"),
        ("", [1, 3, 4, 5], {"liked_above": 3}, 4, "ratings"),
    ],
)
def test_low_ratings_are_disliked_and_low_counts_are_not(tmp_path, caplog, header, values, keys, lowest_liked, reading):
    caplog.set_level("INFO")
    time = ",978300760" if "timestamp" in header else ""
    rows = {(str(i % 3), str(i)): value for i, value in enumerate(values)}
    text = "".join(f"{user},{item},{value}{time}\n" for (user, item), value in rows.items())
    graph = prepared(tmp_path, f"{header}\n{text}".lstrip(), columns=[] if header else [1, 2, 3], **keys)
    assert liked(graph) == {pair for pair, value in rows.items() if value >= lowest_liked}
    assert disliked(graph) == (rows.keys() - liked(graph) if reading == "ratings" else set())
    assert f"the values are read as {reading}" in caplog.text


def test_a_label_of_false_is_seen_and_not_liked(tmp_path):
    text = "user,item,time,liked\na,x,1,True\na,y,2,False\nb,x,3,no\nb,y,4,YES\n"
    graph = prepared(tmp_path, text)
    assert liked(graph) == {("a", "x"), ("b", "y")}
    assert disliked(graph) == {("a", "y"), ("b", "x")}
    with pytest.raises(DataError, match='20006: weight "maybe" is not a finite number'):
        prepared(tmp_path, text + "b,y,4,true\n" * 20_000 + "c,x,5,maybe\n")


def test_data_without_a_liked_pair_is_refused(tmp_path):
    with pytest.raises(DataError, match="no pair is rated above 4"):
        prepared(tmp_path, "user,item,rating\na,x,1\nb,y,4\n", liked_above=4)


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 30), st.integers(1, 5)), max_size=200), st.integers(2, 4))
def test_an_item_is_as_popular_as_the_users_who_like_it_on_any_number_of_ranks(tmp_path, rows, ranks):
    rows = [*rows, *[(0, 0, 5)] * 50]
    text = "user,item,rating\n" + "".join(f"{user},{item},{rating}\n" for user, item, rating in rows)
    graph = prepared(tmp_path, text)
    assert liked(graph) == {(str(user), str(item)) for user, item, rating in rows if rating >= 3}
    assert disliked(graph) == {(str(user), str(item)) for user, item, rating in rows if rating < 3}
    fans = Counter(item for _, item in liked(graph))
    assert graph["degree"].tolist() == [fans[item] for item in split_names(graph["ids"])]
    assert prepared(tmp_path, text, ranks=ranks).checksums == graph.checksums


@pytest.mark.parametrize("schema", [PairSettings, GraphSettings, TripleSettings])
def test_a_holdout_leaves_every_id_a_row_on_any_number_of_ranks(tmp_path, schema):
    random = np.random.default_rng(0)
    rows = [(f"a{a % 300}", f"r{r % 90}", f"b{b % 300}") for a, r, b in random.zipf(1.2, (1500, 3))]
    if schema is not TripleSettings:
        rows = [(first, last) for first, _, last in rows]
    text = "".join(",".join(row) + "\n" for row in rows)
    graph = prepared(tmp_path, text, schema, holdout=0.4, header=False)
    assert np.diff(graph["offsets"]).all()
    assert set(graph["targets"]) == set(range(len(split_names(graph["ids"]))))
    if schema is TripleSettings:
        assert len(set(graph["relations"])) == 2 * graph.facts["relations"]
    assert 0.25 < len(graph["heldout"]) / len(set(rows)) < 0.45
    assert prepared(tmp_path, text, schema, 3, holdout=0.4, header=False).checksums == graph.checksums
    former = prepared(tmp_path, text, schema, holdout=0.4, header=False, holdout_keeps_ids=False)
    assert not np.diff(former["offsets"]).all()
