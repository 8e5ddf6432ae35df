import re

import numpy as np
import pandas as pd
from support import cli

from mpi_ps.checkpoint.reader import open_run
from mpi_ps.kinds import kind_of


def test_the_report_has_sizes_trivial_scores_calibration_and_the_fields_that_matter(deepfm, visits):
    deepfm.train(data__test=visits / "test.csv", train__epochs=6)
    cli("report", deepfm.dir)
    page = (deepfm.dir / "report.html").read_text()
    assert "examples in the test data<td>1,000" in page
    assert re.search(r"test PR-AUC<td>0\.[89]\d+<td>0\.4\d+<", page)
    assert "Calibration, on the test data" in page
    checkpoint = open_run(deepfm.dir)
    [importances] = kind_of(checkpoint).pictures(checkpoint)["Fields by importance"].args
    assert min(importances["site"], importances["ad"]) > 0.3 > 10 * max(importances["age"], importances["views"])


def test_a_columns_name_stays_text_and_changed_data_is_not_drawn(fm, tmp_path):
    table = pd.DataFrame({"<script>$x$": np.tile(["a", "b"], 50), "label": np.tile([0, 1], 50)})
    table.to_csv(tmp_path / "odd.csv", index=False)
    fm.train(data__path=tmp_path / "odd.csv")
    cli("report", fm.dir)
    page = (fm.dir / "report.html").read_text()
    assert "&lt;script&gt;$x$" in page and "<script>" not in page
    table[1:].to_csv(tmp_path / "odd.csv", index=False)
    cli("report", fm.dir)
    assert "has changed since the run was trained" in (fm.dir / "report.html").read_text()


def test_a_sweeps_runs_stand_side_by_side(fm, visits):
    cli("train", *fm.words(data__valid=visits / "test.csv"), "--sweep", "model.rank=2,4")
    cli("report", fm.dir)
    page = (fm.dir / "report.html").read_text()
    assert "<th>task-0<th>task-1" in page and "model.rank<td>2<td>4" in page
    assert re.search(r"valid accuracy(<td>0\.\d{4}){3}<", page)
    assert "<h2>Valid AUC</h2><svg" in page
