"""Logs and knowledge graphs as other tools leave them."""

import json
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import on_threads

from mpi_ps import DataError
from mpi_ps.data.graph.adjacency import arcs, preparer
from mpi_ps.data.graph.examples import numbered
from mpi_ps.data.graph.settings import GraphSettings, PairSettings, TripleSettings
from mpi_ps.data.prepared import join_names, split_names, write_prepared

PAIRS = [("1", "7"), ("1", "8"), ("2", "8"), ("3", "9")]
TRIPLES = [("oak", "is", "tree"), ("elm", "is", "tree"), ("tree", "has", "leaf"), ("oak", "has", "leaf")]


@pytest.fixture
def read(tmp_path):
    def read(content, schema, ranks=1, **keys):
        """The trained rows, and the held-out ones."""
        path = tmp_path / "data"
        path.write_text(content) if isinstance(content, str) else pq.write_table(pa.table(content), path)
        settings = schema(path="", **keys)
        kind, prepare = preparer(settings)

        def write(job_ranks):
            return write_prepared(
                tmp_path / "out", kind, lambda staging: prepare([path], settings, staging), job_ranks, 10**6
            )

        graph = on_threads(ranks, write)
        targets = split_names(graph["ids"])
        sources = split_names(graph["user_ids"]) if kind == "pairs" else targets
        held = {(sources[row[0]], targets[row[1]]) for row in graph["heldout"]} if "heldout" in graph else set()
        if kind != "triples":
            return sorted((sources[a], targets[b]) for pairs, _ in arcs(graph) for a, b in pairs), held
        relations = split_names(graph["relation_ids"])
        rows = [row for pairs, kinds in arcs(graph) for row in zip(*pairs.T, kinds.astype(int), strict=True)]
        return sorted((sources[a], relations[r // 2], targets[b]) for a, b, r in rows if r % 2 == 0), held

    return read


def written(header, form, rows):
    return header + "".join(form.format(*row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "content",
    [
        written(
            "event_time,event_type,product_id,brand,price,user_id\n",
            "2024-03-01 10:00:00 UTC,view,{1},acme,2.5,{0}",
            PAIRS,
        ),
        written("household_id,store_id,basket_id,product_id\n", "{0},5,4{0},{1}", PAIRS),
        written("item_id:token\tuser_id:token\ttimestamp:float\n", "{1}\t{0}\t1600000000", PAIRS),
        written("user,item,price\n", "{0},{1},0", PAIRS),
        written("user,item,category\n", "{0},{1},0", PAIRS),
        written("user,item,review\n", '{0},{1},"Fine,\nreally"', PAIRS),
        "".join(json.dumps({"user_id": int(user), "item_id": item}) + "\n" for user, item in PAIRS),
        'user,items\n1,"[7, 8]"\n2,[8]\n3,[9]\n4,[]\n',
        {"items": [[7, 8], [8], [9], None], "user": [1, 2, 3, 4]},
        {"user": [1, 1, 2, 3], "item": [7.0, 8.0, 8.0, 9.0]},
    ],
    ids=[
        "events",
        "baskets",
        "RecBole",
        "prices",
        "categories",
        "reviews",
        "JSON Lines",
        "lists",
        "Parquet lists",
        "doubles",
    ],
)
def test_a_log_gives_its_users_and_items(read, content):
    assert read(content, PairSettings)[0] == PAIRS


def test_a_grid_has_a_pair_for_each_filled_cell(read):
    assert read("user,7,8,9\n1,2,70,\n2,,1,\n3,0,,1\n", PairSettings, format="grid")[0] == PAIRS


def test_uuids_and_long_ids_of_two_types_are_ids(read):
    key = uuid.UUID(int=2**100 + 255)
    assert read({"user": pa.array([key.bytes], pa.uuid()), "item": [1]}, PairSettings)[0] == [(str(key), "1")]
    edges = {"source": [12345678988, 12345678989], "target": [12345678989.0, 12345678988.0]}
    assert read(edges, GraphSettings)[0] == [("12345678988", "12345678989"), ("12345678989", "12345678988")]


def test_a_test_file_may_write_its_ids_as_floats_but_one_odd_id_stays_unknown():
    ids = [join_names(["1", "2", "7"])] * 2
    assert numbered(join_names(["1.0", "7", "2.0", "007", "7.0", "1"]), ids).tolist()[::2] == [[0, 2], [2, 0]]
    assert numbered(join_names(["1.0", "7", "2.0", "007", "7.0", "1"]), ids)[1, 1] > 2


@pytest.mark.parametrize(
    "content",
    [
        written("head_id:token\trelation_id:token\ttail_id:token\n", "{}\t{}\t{}", TRIPLES),
        written("head\trelation\ttail\tlabel\noak\tis\tleaf\t0\n", "{}\t{}\t{}\t1", TRIPLES),
        written("oak\tis\tleaf\t-1\n", "{}\t{}\t{}\t1", TRIPLES),
        written("source,type,relation,target\n", "{},plant,{},{}", TRIPLES),
    ],
    ids=["RecBole", "false triples", "signs", "a type and a relation"],
)
def test_a_knowledge_graph_gives_its_true_triples(read, content):
    assert read(content, TripleSettings)[0] == sorted(TRIPLES)


@pytest.mark.parametrize("form", ["<{}> <{}> <{}> .", "<{}> <{}> <{}>.", "<{}>\t<{}>\t<{}> . # A note"])
def test_n_triples_are_read_by_their_grammar_without_the_literals(read, form):
    content = written('# Trees\n<oak> <name> "An \\"oak\\" ."@en .\n', form, TRIPLES)
    assert read(content, TripleSettings, ranks=2)[0] == sorted(tuple(map("<{}>".format, row)) for row in TRIPLES)
    with pytest.raises(DataError, match="data:7: this is no N-Triples line"):
        read(content + "<oak> <is>\n", TripleSettings)


def test_openkes_files_have_a_count_first_and_the_relation_last(read):
    assert read("3\n5 6 0\n6 3 0\n3 5 1\n", TripleSettings)[0] == [("3", "1", "5"), ("5", "0", "6"), ("6", "0", "3")]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("@prefix ex: <http://example.org/> .\n\nex:oak ex:is ex:tree .\n", "Turtle"),
        ("% Plans\n@relation plans\n@attribute p numeric\n@data\n1\n", "ARFF"),
        ("1 |user age:0.7 plan_a |ad slot_3\n-1 | age:0.1\n", "Vowpal Wabbit"),
        ('[{"user": 1, "item": 2}]\n', "JSON"),
    ],
)
def test_other_formats_are_refused_by_name(read, read_table, content, name):
    for attempt in (lambda: read(content, TripleSettings), lambda: read_table(content)):
        with pytest.raises(DataError, match=f"this is an? {name} file"):
            attempt()


@pytest.fixture
def events():
    """Each user and item occurs early, and no pair twice. The file is not in the order of time."""
    pairs = [(f"u{i % 20}", f"i{(i + i // 20) % 20}") for i in range(200)]
    order = np.random.default_rng(0).permutation(200)
    return pairs, [(*pairs[i], np.datetime64("2024-01-01") + i) for i in order]


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_holdout_takes_the_latest_rows_where_there_are_times(read, events, ranks):
    pairs, rows = events
    content = written("user,item,date,rating\nu0,i19,2030-01-01,1\n", "{},{},{},5", rows)
    assert read(content, PairSettings, ranks, holdout=0.1) == (sorted(pairs[:180]), set(pairs[180:]))
    assert read(written("", "{0} r {1} {2}", rows), TripleSettings, ranks, holdout=0.1)[1] == set(pairs[180:])
    assert read(content, PairSettings, ranks, holdout=0.1, time="none")[1] != set(pairs[180:])


def test_split_at_cuts_by_date_whether_times_are_dates_or_milliseconds(read, events):
    pairs, rows = events
    in_milliseconds = [(user, item, day.astype("datetime64[ms]").astype(int)) for user, item, day in rows]
    for content in (written("user,item,date\n", "{},{},{}", rows), written("", "{} {} {}", in_milliseconds)):
        assert read(content, PairSettings, 2, split_at="2024-02-01")[0] == sorted(pairs[:31])
        assert read(content, PairSettings, 2, split_at="2024-02-01", period="after")[0] == sorted(pairs[31:])
