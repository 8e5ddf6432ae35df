import gzip
import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps import DataError
from mpi_ps.data.files import rows, text
from mpi_ps.data.prepared import open_prepared, split_names


@pytest.fixture
def read(read_graph):
    return read_graph


def test_ids_are_text(read):
    lines = "9007199254740993 9007199254740992\n007 7\nNA null\n-1 oak\n"
    assert read(lines)[0] == set(lines.split())


TRIANGLE = {("a", "b"): 2, ("b", "c"): 1, ("c", "a"): 0.5}
DIALECTS = [
    "a b 2\nb c 1\nc a 0.5\n",
    "a\tb\t2\nb\tc\t1\nc\ta\t.5",
    "  a   b 2 \nb\tc 1\n\n\nc a\t 5e-1\n",
    "a b 2\nb c\nc a 0.5 # a remark\n",
    "a,b,2\r\nb,c,1\r\n,,\r\nc,a,0.5\r\n",
    "a;b;2\rb;c;1\rc;a;0.5\r",
    "a|b|2\nb|c|1\nc|a|0.5\n",
    "a, b, 2,,\nb, c, 1,,\nc, a, 0.5,,\n",
    '\ufeff"a","b","2"\n"b",c,1\n"c","a",0.5\n',
    '"a" "b" 2\n"b" c 1\nc a 0.5\n',
    "# made, by; hand\n% more\na b 2\n# between\nb c 1\nc a 0.5\n",
    "Source,Target,Type,weight\na,b,Directed,2\nb,c,Directed,1\nc,a,Directed,0.5\n",
    "WEIGHT;TO;FROM\n2;b;a\n1;c;b\n0.5;a;c\n",
    ",source,target,weight\n0,a,b,2\n1,b,c,1\n2,c,a,0.5\n",
    "source,target,weight\n,,(kg)\na,b,2\nb,c,1\nc,a,0.5\n",
    "source,,target,weight\na,,b,2\nb,,c,1\nc,,a,0.5\n",
    "left right weight\na b 2\nb c 1\nc a 0.5\n",
    "My three edges\n\nsource,target,weight\na,b,2\nb,c,1\nc,a,0.5\n",
    "sep=;\nsource;target;weight\na;b;2\nb;c;1\nc;a;0.5\n",
    "Edges of the test graph\na b 2\nb c 1\nc a 0.5\n",
    "a b 2 1700000000\nb c 1 1700000001\nc a 0.5 1700000002\n",
]


@pytest.mark.parametrize("content", DIALECTS)
def test_every_dialect_gives_the_same_graph(read, content):
    assert read(content) == ({"a", "b", "c"}, TRIANGLE)


def test_gzip_encodings_decimal_commas_and_named_columns_give_the_same_graph(read):
    assert read(gzip.compress(DIALECTS[0].encode()), "edges.txt.gz")[1] == TRIANGLE
    assert read(DIALECTS[0].encode("utf-16"), encoding="utf-16")[1] == TRIANGLE
    assert read("a;b;2\nb;c;1\nc;a;0,5\n", decimal=",")[1] == TRIANGLE
    assert read("n,x,y\n2,a,b\n1,b,c\n0.5,c,a\n", columns=["x", "Y", 1])[1] == TRIANGLE


@pytest.mark.parametrize(
    ("content", "nodes", "note"),
    [
        ("left right\n1 2\n2 3\n", 3, "header on line 1"),
        ("left right\nx y\ny z\n", 5, "read as an edge"),
        ("from to\nto be\nbe from\n", 3, ""),
    ],
)
def test_an_ambiguous_first_line_is_settled_and_reported(read, caplog, content, nodes, note):
    caplog.set_level("INFO")
    assert len(read(content)[0]) == nodes
    assert note in caplog.text
    assert len(read(content, header=True)[1]) == 2
    assert len(read(content, header=False)[1]) == 3


def test_a_zero_weight_keeps_its_nodes_and_no_edge(read):
    assert read("a b 1e-3\nb c 1\nx y 0\n") == (set("abcxy"), {("a", "b"): 1e-3, ("b", "c"): 1})


@pytest.mark.parametrize("weight", ["-1", "nan", "inf", "NaN", "heavy", "1e400", "0,5"])
def test_a_bad_weight_is_an_error_with_its_line(read, weight):
    with pytest.raises(DataError, match=rf'edges.txt:4: weight "{weight}" .*data.weighted = false'):
        read(f"a b 1\n\n# note\nb c {weight}\nc a 1\n")


def test_sinks_and_isolated_nodes_are_kept_and_no_node_zero_is_added(read):
    assert read("1 2 3\n2: 3\n4\n", "g.adjlist") == (set("1234"), {("1", "2"): 1, ("1", "3"): 1, ("2", "3"): 1})
    matrix = "%%MatrixMarket matrix coordinate real symmetric\n% note\n4 4 2\n2 1 3\n3 3 1\n"
    assert read(matrix) == (set("1234"), {("1", "2"): 3, ("2", "1"): 3, ("3", "3"): 1})


def test_a_loop_counts_once_and_repeats_add(read):
    assert read("a a\na b\nb a\na b\n", directed=False)[1] == {("a", "a"): 1, ("a", "b"): 3, ("b", "a"): 3}


def test_long_and_foreign_ids_survive(read):
    names = ["x" * 300, "x" * 299 + "y", "Ünï", "节点", "a\u00a0b", "c\u2028d\u0085e", "🌳", "z"]
    assert read("".join(f"{a} {b}\n" for a, b in zip(names[::2], names[1::2], strict=True)))[0] == set(names)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"a b\n" * 100_000 + b"c \xff\n", "g", "g:100001: a byte that is not valid utf-8"),
        ("a b\n".encode("utf-16-le"), "g", "g:1: a zero byte"),
        (b"", "g", "no edges found"),
        (b"# nothing\n\n", "g", "no edges found"),
        (b"source,target\n", "g", "no edges found"),
        (b"Target,Type,weight\nb,Directed,1\nc,Directed,2\n", "g", "g:1: the header names only one end"),
        (b"a b 0\n", "g", "no edge with a weight above zero"),
        (gzip.compress(os.urandom(9000).hex(" ", 3).encode())[:-20], "g.gz", "cut off or damaged"),
        (None, "missing", "no such file"),
        (None, ".", "this is a folder"),
        (b"1 2\n2 3\n3\n4 5\n", "g", "g:3: .* too few fields"),
        (b"1 2\n2 3 4 5 6\n", "g", "g:2: 5 fields .*adjacency"),
        (b"1,2\n2,3\n,3\n", "g", "g:3: an id is empty"),
        (b'1,2\n2,3\n"3,4\n', "g", "g:3: a quoted field"),
        (b"source,target,weight\n1,2,1\n2,3,\n", "g", "g:3: the weight is missing"),
        (b"%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n", "g", "g:2: 2 entries are declared and 1"),
        (b"%%MatrixMarket matrix coordinate pattern general\n3 3 1\n1 4\n", "g", "g:3: an index"),
        (b"%%MatrixMarket matrix coordinate pattern general\n2000000000 2000000000 1\n1 2\n", "g", "over the limit"),
        (b"%%MatrixMarket matrix array real general\n1 1\n1\n", "g", "g:1: .*coordinate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_get_a_message_with_their_place(read, content, name, message):
    with pytest.raises(DataError, match=message):
        read(content, name)


def test_a_pipe_is_refused_without_waiting_for_it(read, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DataError, match="a pipe"):
        read(None, "pipe")


def test_held_out_edges_are_in_neither_direction_of_the_graph(read, tmp_path):
    pairs = np.random.default_rng(0).integers(60, size=(2000, 2))
    _, kept = read("".join(f"{a} {b}\n" for a, b in pairs), holdout=0.2, directed=False)
    graph = open_prepared(tmp_path / ".prepared", "graph")
    held = {tuple(pair) for pair in np.array(split_names(graph["ids"]))[graph["heldout"]]}
    assert held.isdisjoint(kept)
    assert held | set(kept) >= {(str(a), str(b)) for a, b in pairs}
    assert 0.15 < len(held) / len(np.unique(pairs, axis=0)) < 0.25


def test_damaged_prepared_data_is_refused(read, tmp_path):
    read(DIALECTS[0])
    (tmp_path / ".prepared" / "targets.npy").write_bytes(b"x")
    with pytest.raises(DataError, match=r"targets\.npy does not match"):
        open_prepared(tmp_path / ".prepared", "graph")


NAMES = st.text(
    st.characters(codec="utf-8", exclude_categories=["Cc"], exclude_characters="\ufeff"), min_size=1, max_size=12
)


@given(
    st.lists(st.tuples(NAMES, NAMES, st.integers(1, 9)), min_size=1, max_size=30),
    st.sampled_from(" \t,;"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(8, 200),
)
def test_any_quoted_edges_come_back_at_any_chunk_size(read, monkeypatch, edges, separator, end, chunk):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk)
    lines = [separator.join('"' + str(field).replace('"', '""') + '"' for field in edge) for edge in edges]
    expected = Counter()
    for source, target, weight in edges:
        expected[source, target] += weight
    equal = len(set(expected.values())) == 1
    assert read(end.join(lines), header=False)[1] == (dict.fromkeys(expected, 1) if equal else dict(expected))


@given(st.lists(st.floats(allow_nan=False) | st.decimals(-1000, 1000, places=4), min_size=1))
def test_numbers_parse_as_python_parses_them(values):
    found = rows.split_rows(None, 1, " ".join(map(str, values)).encode())
    assert found.numbers(found.spans).tolist() == [float(value) for value in values]


@given(
    st.lists(
        st.sampled_from([b"a", b"1", b" ", b",", b'"', b"\n", b"#", b"\t", b"-", b"\xff", b"to", b"from"]), max_size=40
    )
)
def test_junk_gives_a_graph_or_a_data_error(read, parts):
    for name in ("g.txt", "g.adjlist"):
        try:
            ids, found = read(b"".join(parts), name)
        except DataError as error:
            assert name in str(error)
        else:
            assert found and "" not in ids
