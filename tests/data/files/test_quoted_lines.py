"""RFC 4180, against Python's csv module."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps import DataError
from mpi_ps.data.files import text
from mpi_ps.data.files.dialect import Dialect
from mpi_ps.data.files.paths import share_of_files

DIALECT = Dialect("utf-8", ",", "", quotes=True, attributes=False)
CELLS = st.text('ab,"\n', max_size=8).map("x{}".format)


def rows_of(path, ranks):
    ranges = [part for rank in range(ranks) for part in share_of_files([path], rank, ranks, DIALECT.next_row)]
    return [rows.strings(row) for part in ranges for rows in DIALECT.rows(part) for row in range(len(rows))]


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=30), st.integers(1, 9), st.sampled_from([5, 1 << 18]))
def test_quoted_line_ends_survive_any_ranks_and_chunks(tmp_path, monkeypatch, rows, ranks, chunk_bytes):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk_bytes)
    with (tmp_path / "t.csv").open("w", newline="") as out:
        csv.writer(out).writerows(rows)
    assert rows_of(tmp_path / "t.csv", ranks) == [[cell.replace("\n", "\r") for cell in row] for row in rows]


def test_an_error_after_quoted_line_ends_names_its_line(read_features):
    with pytest.raises(DataError, match=r"table.txt:5: .*label is missing"):
        read_features('note,x,label\n"a\n\nb",1,p\nc,2,\nc,3,q\n')


@pytest.mark.parametrize("rows_after", [3, 300_000])
def test_a_quote_that_never_closes_is_refused_at_its_line(tmp_path, rows_after):
    (tmp_path / "t.csv").write_text('a,b\nc,"d\n' + "e,f\n" * rows_after)
    with pytest.raises(DataError, match=r"t\.csv:2: a quoted field"):
        rows_of(tmp_path / "t.csv", 1)


def test_two_stray_quotes_do_not_make_one_id_of_several_edges(read_graph):
    with pytest.raises(DataError, match=r"edges.txt:2: an id holds a line break"):
        read_graph('a,b\nc,"d\ne,f"\ng,h\n')
