import pytest
from support import Run, cli, errors

import mpi_ps
from mpi_ps import DataError

TRIANGLE = {("a", "b"): 2, ("b", "c"): 1, ("c", "a"): 0.5}


@pytest.mark.parametrize(
    "content",
    [
        "#node1\tnode2\tnode1_internal_id\tnode2_internal_id\tcombined_score\na\tb\t71\t72\t2\nb\tc\t72\t73\t1\nc\ta\t73\t71\t.5\n",
        "# Made for a test\n# src dst rating time\na b 2 7\nb c 1 8\nc a 0.5 9\n",
        ",left,right,plays\n0,a,b,2\n1,b,c,1\n2,c,a,0.5\n",
        "Unnamed: 0,left,right,plays\n0,a,b,2\n1,b,c,1\n2,c,a,0.5\n",
        "author,coauthor,paper,weight\na,b,x,2\nb,c,y,1\nc,a,z,0.5\n",
        ",0,1,2\n0,a,b,2\n1,b,c,1\n2,c,a,0.5\n",
        ":START_ID,:END_ID,:TYPE,weight:double\na,b,KNOWS,2\nb,c,KNOWS,1\nc,a,KNOWS,0.5\n",
        "protein1 protein2 fusion textmining combined_score\na b 0 80 2\nb c 0 40 1\nc a 0 9 0.5\n",
        "a b {'colour': 'red', 'weight': 2}\nb c {}\nc a {'weight': np.float64(0.5), 'k': {'n': 1}}\n",
        "source;target;weight\na;b;2\nb;c;1\nc;a;0,5\n",
        'a,b,2\nb,c,1\nc,a,"0,500"\n',
        "a::b::2::978300760\nb::c::1::978300761\nc::a::0.5::978300762\n",
        "a || b || 2\nb || c || 1\nc || a || 0.5\n",
        "a\x01b\x012\nb\x01c\x011\nc\x01a\x010.5\n",
        "source,target,weight\na,b,2\nsource,target,weight\nb,c,1\nc,a,0.5\n",
    ],
)
def test_what_other_tools_write_gives_the_same_graph(read_graph, content):
    assert read_graph(content)[1] == TRIANGLE


def test_any_separator_can_be_given(read_graph):
    assert read_graph('a<->b<->2\nb<->c<->1\nc<->"a"<->0.5\n', separator="<->")[1] == TRIANGLE
    assert read_graph("std::map std::pair\nstd::set std::pair\n")[0] == {"std::map", "std::set", "std::pair"}


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("% bip unweighted\n% 4 2 3\n1 1\n1 2\n2 2\n2 3\n", {}),
        ("userId,movieId,rating,timestamp\n1,1,4,15\n1,2,2.5,16\n2,2,5,17\n2,3,1,18\n", {"weighted": False}),
        ("item_id;user_id\n1;1\n2;1\n2;2\n3;2\n", {}),
        (":START_ID(Person),:END_ID(Film)\n1,1\n1,2\n2,2\n2,3\n", {}),
        ("%%MatrixMarket matrix coordinate pattern general\n2 3 4\n1 1\n1 2\n2 2\n2 3\n", {}),
        ("1 1\n1 2\n2 2\n2 3\n", {"bipartite": True}),
        ("1 1 2\n2 2 3\n", {"bipartite": True, "format": "adjacency"}),
    ],
)
def test_user_1_and_item_1_are_two_nodes(read_graph, content, settings):
    ids, edges = read_graph(content, directed=False, **settings)
    assert len(ids) == 5 and len(edges) == 8
    assert {pair for pair in edges if pair[0] < pair[1]} == {
        (f"item:{i}", f"user:{u}") for u, i in ["11", "12", "22", "23"]
    }


def test_two_sides_keep_their_ids_unless_they_share_one_however_late(read_graph):
    rows = "user,item\n" + "".join(f"u{i},{i}\n" for i in range(3000))
    assert {"u7", "7"} < read_graph(rows)[0]
    assert {"user:u7", "item:7", "user:2999", "item:2999"} < read_graph(rows + "2999,0\n", ranks=2)[0]
    assert len(read_graph("user,item\n1,2\n2,1\n", bipartite=False)[0]) == 2


@pytest.mark.parametrize(
    ("content", "edges"),
    [
        ("1 2 1500000000\n2 3 1500000060\n1 2 1500000180\n", {("1", "2"): 2, ("2", "3"): 1}),
        ("1 2 1500000000.5\n2 3 1500000060.0\n", {("1", "2"): 1, ("2", "3"): 1}),
        ("a,b,2024-01-02\nb,c,2024-01-03\n", {("a", "b"): 1, ("b", "c"): 1}),
        ("Ann b\nann b\n", {("Ann", "b"): 1, ("ann", "b"): 1}),
        ("caf\u00e9 b\ncafe\u0301 b\n", {("caf\u00e9", "b"): 1, ("cafe\u0301", "b"): 1}),
        ("source,target\n1,2.0\n2,1.0\n", {("1", "2"): 1, ("2", "1"): 1}),
    ],
)
def test_times_are_no_weights_and_ids_are_text(read_graph, content, edges):
    assert read_graph(content)[1] == edges


def test_the_log_names_each_role_and_the_unused_columns(read_graph, caplog):
    caplog.set_level("INFO")
    read_graph("when,from,to,rating\n9,a,b,3\n", weighted=False)
    assert 'source "from" (data.columns); target "to" (data.columns); weight none' in caplog.text
    assert 'unused "when", "rating"' in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0 1 1 0\n1 0 0 1\n1 0 0 1\n0 1 1 0\n", "dense adjacency matrix"),
        (",a,b,c\na,0,1,2\nb,1,0,0\nc,3,0,0\n", "dense adjacency matrix"),
        ("target,weight\nb,1\nc,2\n", "only one end"),
        ("source,weight\nb,1\nc,2\n", "only one end"),
        ("ann\tknows\tbob\nbob\tlikes\tcy\n", "triples"),
        ("00260881\t_hypernym\t00260622\n01332730\t_hypernym\t03122748\n", "triples"),
        ('*Vertices 2\n1 "a"\n2 "b"\n*Edges\n1 2\n', "Pajek"),
        ("graph [\n  node [\n    id 0\n  ]\n]\n", "GML"),
        ("<?xml version='1.0'?>\n<graphml xmlns='x'>\n", "GraphML"),
        ("4 4\n2 4\n1 3\n2 4\n1 3\n", "METIS"),
        ("c roads\np sp 2 1\na 1 2 7\n", "DIMACS"),
        ('a,b,"1,787"\nb,c,5\n', r"edges.txt:1: .* may be 1\.787 or 1787"),
        ("a;b;1.5\nb;c;0,5\n", "data.decimal"),
    ],
)
def test_what_only_looks_like_an_edge_list_is_named(read_graph, content, message):
    with pytest.raises(DataError, match=message):
        read_graph(content)


def test_matrix_market_may_have_one_percent_sign(read_graph):
    ids, edges = read_graph("%MatrixMarket matrix coordinate pattern symmetric\n4 4 3\n2 1\n3 2\n4 3\n")
    assert ids == set("1234") and len(edges) == 6


def test_a_run_on_two_sides_scores_links_that_are_written_as_in_its_data(tmp_path):
    pairs = [f"{user},{item}\n" for user in range(40) for item in range(40) if user % 2 != item % 2]
    (tmp_path / "train.csv").write_text("user,item\n" + "".join(pairs[i] for i in range(800) if i % 7))
    (tmp_path / "test.csv").write_text("".join(pairs[::7]))
    (run := Run("line", tmp_path / "run", data__path=tmp_path / "train.csv", model__dim=8)).train()
    assert len(mpi_ps.load(run.dir)) == 80 and run.score("--edges", tmp_path / "test.csv")["link_auc"] > 0.95
    (tmp_path / "labels").write_text("1 a\n2 b\n3 a\n4 b\n")
    assert "starts with user:" in errors(cli("eval", run.dir, "--labels", tmp_path / "labels", code=65))[0]


def test_a_bad_rating_is_an_error_and_does_not_discard_the_others(read_graph):
    with pytest.raises(DataError, match=r'edges.txt:2: weight "n/a" is missing'):
        read_graph("user,item,rating\na,x,n/a\nb,x,2\nb,y,3\n")
