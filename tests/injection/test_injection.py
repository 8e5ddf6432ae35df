"""A seeded share of the injected faults; the benchmarks run them all."""

import json
from collections import Counter
from pathlib import Path

import pytest
from injection.scenarios import SCENARIOS
from support import python

INJECT = Path(__file__).with_name("inject.py")


@pytest.mark.parametrize(
    ("verbs", "share"), [(("train",), 0.02), (("resume", "serve"), 0.02), (("prepare", "export"), 0.3)]
)
def test_no_failing_file_operation_loses_the_last_good_state_or_changes_the_result(verbs, share):
    names = [name for name in SCENARIOS if name.startswith(verbs)]
    counts = json.loads(python(INJECT, "--share", share, *names).out)
    totals = sum(map(Counter, counts.values()), Counter())
    assert list(counts) == names and all(counts.values())
    assert len(totals) == 4 and min(totals.values()) > 10


def test_the_drill_finds_a_file_that_is_overwritten_in_place():
    assert "check_survivors" in python(INJECT, "overwrite in place", code=1).err
