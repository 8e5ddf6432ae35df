import numpy as np
import pytest

from mpi_ps.data.prepared import open_prepared, write_prepared


def libsvm(values):
    return "".join(f"{row % 2} {1 + row % 5}:{value} 6:1\n" for row, value in enumerate(values))


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("odd_row", [None, 0, 150, 299])
def test_one_value_among_ones_is_kept_wherever_it_stands(read_table, tmp_path, odd_row, ranks):
    values = [2.5 if row == odd_row else 1 for row in range(300)]
    rows = read_table(libsvm(values), ranks=ranks)[0]
    assert [sum(row) - 1 for row in rows] == values
    assert ("values" in open_prepared(tmp_path / ".prepared", "table")) == (odd_row is not None)


def test_leaving_out_the_ones_keeps_the_fingerprint_that_older_runs_hold(read_table, tmp_path):
    read_table(libsvm([1] * 300))
    lean = open_prepared(tmp_path / ".prepared", "table")
    arrays = {name: lean[name] for name in lean.checksums} | {"values": np.ones(600, np.float32)}
    whole = write_prepared(tmp_path / "whole", "table", lambda staging: staging.save(**arrays) or {})
    assert "values" not in lean and lean.fingerprint == whole.fingerprint
