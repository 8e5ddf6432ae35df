import pytest

from mpi_ps import DataError
from mpi_ps.data.graph.settings import ScoringSettings
from mpi_ps.results.embeddings.node_scores import read_labels

KINDS = {f"n{i}": "red" if i < 4 else "blue" for i in range(8)}


class Nodes(dict):
    ids = list(KINDS)


@pytest.fixture
def read(save):
    def read(header, row, **settings):
        rows = (row.format(node=node, kind=kind, i=i, odd=i % 2) + "\n" for i, (node, kind) in enumerate(KINDS.items()))
        path = save(header + "".join(rows), "labels")
        found = read_labels(path, Nodes(KINDS), ScoringSettings(path="", **settings))
        return dict(zip(found.nodes, found.labels, strict=True))

    return read


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{node} {kind}"),
        ("page,topic\n", "{node},{kind}"),
        ("", "{node}\t0\t1\t{odd}\t{kind}"),
        ("id,title,kind\n", "{node},title{i},{kind}"),
        ("page,title,kind\n", "{node},title{i},{kind}"),
        ("Id,Label,modularity_class\n", "{node},Name {i},{kind}"),
        ("\ufeffMy nodes\r\n\r\nLABEL;NODE\r\n", "{kind};{node}\r"),
        (",page,kind\n", "{i},{node},{kind}"),
        (",kind\n", "{node},{kind}"),
    ],
)
def test_features_and_names_do_not_become_labels(read, header, row):
    assert read(header, row) == {node: {kind} for node, kind in KINDS.items()}


def test_a_node_may_have_several_labels(read):
    assert read("", "{node} {kind} l{odd}")["n1"] == {"red", "l1"}


@pytest.mark.parametrize(
    ("header", "row", "choice"), [("id,side,kind\n", "{node},{odd},{kind}", "kind"), ("", "{node} 1 {odd} 0 {i}", 3)]
)
def test_two_plausible_columns_are_a_question(read, header, row, choice):
    with pytest.raises(DataError, match=r"data\.label"):
        read(header, row)
    assert read(header, row, label=choice)["n1"] == {"red" if header else "1"}
