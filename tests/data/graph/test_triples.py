from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import on_threads

from mpi_ps.data.graph.adjacency import arcs, preparer
from mpi_ps.data.graph.settings import PairSettings, TripleSettings
from mpi_ps.data.prepared import split_names, write_prepared
from mpi_ps.errors import DataError

CLEAN = "oak\tis a\ttree\ntree\thas\tleaf\noak\thas\tleaf\nleaf\tis a\tleaf\n"
IDS = st.sampled_from(["a", "b", "0", "00", "é", "user:a", "item:b", "a-name-of-some-length"])


def prepared(folder, text, schema=TripleSettings, ranks=1, **settings):
    (folder / "data.txt").write_text(text)
    kind, prepare = preparer(options := schema(path="", **settings))
    build = partial(prepare, [folder / "data.txt"], options)
    return on_threads(ranks, lambda job_ranks: write_prepared(folder / "out", kind, build, job_ranks, 10**6))


def triples_of(graph):
    ids, relations, found = split_names(graph["ids"]), split_names(graph["relation_ids"]), [[], []]
    for pairs, kinds in arcs(graph):
        for (a, b), (relation, back) in zip(pairs, zip(*np.divmod(kinds.astype(int), 2), strict=True), strict=True):
            found[back].append((ids[a], relations[relation], ids[b])[:: 1 - 2 * back])
    assert sorted(found[0]) == sorted(found[1])
    held = [(ids[h], relations[r], ids[t]) for h, t, r in graph["heldout"]] if "heldout" in graph else []
    return sorted(found[0] + held)


@given(st.lists(st.tuples(IDS, st.sampled_from("pqr"), IDS), max_size=60), st.integers(2, 4), st.sampled_from([0, 0.3]))
def test_each_triple_is_kept_once_with_its_twin_on_any_number_of_ranks(tmp_path, rows, ranks, holdout):
    rows = [*rows, ("a", "p", "a")]
    text = "head,relation,tail\n" + "".join(",".join(row) + "\n" for row in rows)
    alone = prepared(tmp_path, text, holdout=holdout)
    assert triples_of(alone) == sorted(set(rows))
    assert prepared(tmp_path, text, ranks=ranks, holdout=holdout).fingerprint == alone.fingerprint


@given(st.lists(st.tuples(IDS, IDS, st.integers(1, 3)), min_size=1, max_size=60), st.integers(2, 4))
def test_users_and_items_are_numbered_apart_by_weight_on_any_number_of_ranks(tmp_path, rows, ranks):
    rows = [*rows, ("x", "y", 1000)]
    text = "user,item,weight\n" + "".join(f"{u},{i},{w}\n" for u, i, w in rows)
    graph, expected = prepared(tmp_path, text, PairSettings, values="weights"), {}
    for user, item, weight in rows:
        expected[user, item] = expected.get((user, item), 0) + weight
    users, items = split_names(graph["user_ids"]), split_names(graph["ids"])
    found = {
        (users[u], items[i]): w for pairs, weights in arcs(graph) for (u, i), w in zip(pairs, weights, strict=True)
    }
    totals = [sum(w for _, own, w in rows if own == item) for item in items]
    assert found == expected and totals == sorted(totals, reverse=True)
    np.testing.assert_allclose(graph["degree"], np.divide(totals, 1000))
    assert prepared(tmp_path, text, PairSettings, ranks, values="weights").fingerprint == graph.fingerprint


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffSubject;Predicate;Object\r\n" + CLEAN.replace("\t", ";").replace("\n", "\r\n\r\n"),
        "My facts\n\nHEAD,RELATION,TAIL\n" + CLEAN.replace("\t", ","),
        "source,target,type\noak,tree,is a\ntree,leaf,has\noak,leaf,has\nleaf,leaf,is a",
        ",h,r,t\n" + "".join(f"{i},{line}\n" for i, line in enumerate(CLEAN.replace("\t", ",").splitlines())),
        CLEAN.replace("\n", "\t.\n"),
    ],
    ids=["spreadsheet", "title", "relation last", "pandas", "N-Triples"],
)
def test_a_file_as_people_save_it_gives_the_clean_ones_triples(tmp_path, text):
    assert triples_of(prepared(tmp_path, text)) == triples_of(prepared(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "".join(f"{i} {i * 7 % 50} {i % 3}\n" for i in range(50)),
            r"(?s)column 3 looks more like the relation.*\[1, 3, 2\]",
        ),
        ("a b\nc d\n", "2 fields where a triple has 3"),
        (CLEAN * 3 + "oak\thas\n", "data.txt:13: .* has 2 fields"),
        (CLEAN + "oak\t\tleaf\n", "data.txt:5: an id is empty"),
        ("", "no triples found"),
    ],
)
def test_what_may_be_no_triple_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        prepared(tmp_path, text)
