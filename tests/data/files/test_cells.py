"""One cell's value, against Python's own parsers; and profiles of parts, against that of the whole."""

import math
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import on_threads

from mpi_ps.data.files.cells import Cell, Notation, read_cell
from mpi_ps.data.files.profile import Profile
from mpi_ps.data.files.rows import Rows, name_spans
from mpi_ps.data.prepared import join_names


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$3,500.92", 3500.92),
        ("-$12", -12),
        ("$-12", -12),
        ("($1,200)", -1200),
        ("£1,000,000", 1e6),
        ("1,23,456.5", 123456.5),
        ("1 234.5 €", 1234.5),
        ("1'234 CHF", 1234),
        ("USD 7.5", 7.5),
        ("12.5%", 0.125),
        ("+.5e1", 5),
        ("TRUE", 1),
        ("No", 0),
    ],
)
def test_amounts_percentages_and_truths_have_their_value(text, value):
    assert read_cell(text)[1] == value


def test_a_decimal_comma_turns_the_marks_round():
    assert read_cell("1.234,5\u00a0€", Notation.COMMA)[1] == 1234.5
    assert read_cell("1.5", Notation.COMMA) == read_cell("1,5") == (Cell.OTHER_MARK, math.inf)


def test_one_mark_before_three_digits_has_a_value_only_where_it_is_known_to_mark_thousands():
    assert read_cell("1,787") == (Cell.UNCLEAR, math.inf)
    assert read_cell("1,787", Notation.THOUSANDS)[1] == 1787


@pytest.mark.parametrize("text", ["68fd1e64", "3+", "1-2", "1.2.10", "e", "$", "5 5", "2024-13-01", "May", "12,34,5"])
def test_codes_are_text(text):
    assert read_cell(text, Notation.DATES) == (Cell.TEXT, math.inf)


@given(st.floats(-1e30, 1e30), st.sampled_from(["{!r}", "{:.3f}", "{:e}", "{:,.2f}"]))
def test_any_number_is_read_as_python_reads_it(value, form):
    text = form.format(value)
    assert read_cell(text)[1] == float(text.replace(",", ""))


@given(
    st.datetimes(datetime(1970, 1, 1), datetime(2068, 1, 1)),
    st.sampled_from(
        [
            "%Y-%m-%d",
            "%Y/%m/%d %H:%M",
            "%Y-%m-%dT%H:%M:%S.%fZ",
            "%Y-%m-%d %H:%M:%S UTC",
            "%d.%m.%Y %H:%M",
            "%m/%d/%y %I:%M %p",
            "%d-%b-%y",
            "%d %B %Y",
            "%b %d, %Y",
        ]
    ),
)
def test_any_date_is_read_as_python_reads_it(moment, form):
    text = moment.strftime(form)
    expected = datetime.strptime(text, form).replace(tzinfo=UTC).timestamp()
    assert read_cell(text, Notation.DATES)[1] == pytest.approx(expected, abs=1e-5, rel=0)


def test_a_zone_is_taken_off():
    assert read_cell("1970-01-02T02:30:00+02:30", Notation.DATES)[1] == 86400


def profile_of(cells):
    text = join_names([*cells, ""])
    profile = Profile(1)
    Rows.of(str, np.arange(len(cells)), text, name_spans(text)[:-1, None]).observe([0], [0], profile)
    return profile


@given(st.lists(st.sampled_from(["", "Oslo", "OSLO", "NA", "2024-01-01", *map(str, range(60))])), st.integers(2, 18))
def test_a_profile_is_the_same_for_any_number_of_ranks(cells, ranks):
    def added_up(job_ranks):
        profile = profile_of(cells[job_ranks.rank :: ranks])
        profile.add_on_root(job_ranks)
        return profile[0]

    assert on_threads(ranks, added_up) == profile_of(cells)[0]


def test_a_profile_counts_few_values_exactly_and_many_roughly():
    few = profile_of(["3", "3.0", "-5", "", "Oslo", "OSLO"])[0]
    assert few.summary() == {"distinct": 3, "missing": 1 / 6, "low": -5, "high": 3}
    assert few.has_twins
    assert 6000 < profile_of([f"id{i}" for i in range(10_000)] * 2)[0].distinct < 16_000
