import gzip

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support import prepared_corpus

from mpi_ps.data.files import text
from mpi_ps.data.prepared import split_names


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.text("ab\u00a0\u3000\u0085\u2028\x1c", min_size=1, max_size=9), max_size=12)),
    st.integers(4, 60),
    st.integers(1, 4),
    st.sampled_from([16_000, 10**9]),
)
def test_any_lines_come_back_at_any_chunk_size_on_any_ranks(tmp_path, monkeypatch, lines, chunk, ranks, memory):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk)
    (tmp_path / "1.txt").write_bytes("\r\n".join(" \t".join(words) for words in lines).encode())
    (tmp_path / "2.txt.gz").write_bytes(gzip.compress(b"<s> last </s>\n"))
    corpus = prepared_corpus(tmp_path, "*.txt*", ranks, memory)
    words = [*split_names(corpus["ids"]), "\n"]
    assert [words[i] for i in corpus["tokens"]] == [
        word for line in [*lines, ["last"]] if line for word in [*line, "\n"]
    ]
    assert corpus["line_ends"].tolist() == np.flatnonzero(corpus["tokens"] < 0).tolist()
    assert (np.diff(corpus["counts"]) <= 0).all() and corpus["counts"].sum() == (corpus["tokens"] >= 0).sum()
