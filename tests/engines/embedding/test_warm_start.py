"""A weekly update: new data that has some new ids, and lacks some old ones."""

import shutil

import numpy as np
import pytest
from support import assert_same_bits

import mpi_ps


@pytest.mark.parametrize(
    ("kind", "settings", "ranks"),
    [
        ("line", {"model__order": "both"}, 2),
        ("line", {"train__engine": "columns"}, 2),
        ("word2vec", {"model__mode": "cbow", "data__min_count": 1}, 2),
        ("recommend", {}, 3),
        ("triples", {}, 2),
    ],
)
def test_missing_ids_are_kept_old_rows_stay_and_new_ones_learn_also_across_a_stop(
    request, tmp_path, kind, settings, ranks
):
    old = request.getfixturevalue(kind).fork("old", **settings)
    old.train()
    before = mpi_ps.load(old.dir)
    before.origin.tables.hold()
    renamed = {table.ids[1]: f"new-{table.ids[1]}" for table in before.tables.values()}
    lines = old.settings["data__path"].read_text().splitlines()
    (tmp_path / "week").write_text("".join(" ".join(renamed.get(w, w) for w in line.split()) + "\n" for line in lines))
    keys = {"model__keep_missing": True, "model__freeze_old": True, "model__init_from": old.dir}
    whole, stopped = (old.fork(name, data__path=tmp_path / "week", **keys) for name in ("whole", "stopped"))
    assert "kept though the data lacks them" in whole.train(ranks).err
    stopped.train(ranks, code=75, run__stop_at_step=23)
    assert "no new id" in old.fork("same", **keys).train(code=2).err
    shutil.rmtree(old.dir)
    stopped.train(ranks)
    assert_same_bits(stopped.arrays(), whole.arrays())
    after = mpi_ps.load(whole.dir)
    for name, table in before.tables.items():
        np.testing.assert_array_equal([after.tables[name][own] for own in table], table.vectors)
    assert before.ids[1] in dict(after.neighbours(renamed[before.ids[1]], len(after) // 4))
