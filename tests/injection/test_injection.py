"""A seeded share of the injected faults; the benchmarks run them all."""

import json
from collections import Counter
from pathlib import Path

import pytest
from injection.scenarios import SCENARIOS
from support import python


@pytest.mark.parametrize(("verbs", "share"), [(("train", "resume", "serve"), 0.012), (("prepare", "export"), 0.08)])
def test_no_failing_file_operation_loses_the_last_good_state_or_changes_the_result(verbs, share):
    names = [name for name in SCENARIOS if name.startswith(verbs)]
    counts = json.loads(python(Path(__file__).with_name("inject.py"), "--share", share, *names).out)
    totals = sum(map(Counter, counts.values()), Counter())
    assert list(counts) == names and len(totals) == 4 and min(totals.values()) > 5
