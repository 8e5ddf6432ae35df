"""What real tables hold."""

import json
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mpi_ps import DataError
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.table.readers import load_table
from mpi_ps.data.table.settings import TableSettings


@pytest.fixture
def read(read_features):
    return read_features


def table(**columns):
    """As CSV, with a label."""
    frame = pd.DataFrame(columns)
    return frame.assign(label=columns.get("label", np.arange(len(frame)) % 2)).to_csv(index=False)


def test_amounts_percentages_and_truths_are_numbers(read):
    content = table(price=["$3,500.25", "$12"], sum=["1,787", "2,000.5"], rate=["50%", "25%"], member=["TRUE", "no"])
    assert read(content)[0] == [
        {"price": 3500.25, "sum": 1787, "rate": 0.5, "member": 1},
        {"price": 12, "sum": 2000.5, "rate": 0.25},
    ]


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_whole_file_decides_a_type_and_not_its_first_rows(read, ranks):
    late = [f"{i / 8}" for i in range(1, 3000)]
    content = table(size=["-"] * 1001 + late, ticket=[*range(1001), *(f"PC {i}" for i in range(2999))])
    rows, _, preprocessing = read(content, ranks=ranks)
    assert preprocessing.encoding.roles == ["number", "category"]
    assert rows[1001] == {"size": 0.125, "ticket=PC 0": 1}


def test_the_profile_of_the_whole_data_is_stored(save, tmp_path):
    settings = TableSettings(path=str(save(table(x=[1.5] * 1500 + [None] * 499 + [9], c=list("ab") * 1000), "t.csv")))
    assert load_table(settings.path, "train", settings, None, Inputs(tmp_path)).facts["profile"] == {
        "x": {"type": "number", "distinct": 2, "missing": 0.2495, "low": 1.5, "high": 9},
        "c": {"type": "category", "distinct": 2, "missing": 0},
    }


def test_a_date_gives_the_time_elapsed_its_weekday_and_its_hour(read):
    moments = [datetime(2024, 1, 1) + timedelta(hours=13 * i) for i in range(40)]
    rows, _, _ = read(table(seen=[moment.isoformat() for moment in moments]), scaling="auto")
    assert rows[3].keys() == {"seen", "seen weekday=2", "seen hour=15"}
    np.testing.assert_allclose([row["seen"] for row in rows], (np.arange(40) - 19.5) / np.arange(40).std(), atol=1e-5)
    assert read({"seen": moments, "label": [0, 1] * 20}, scaling="auto")[0] == rows


def test_a_spreadsheets_numbers_of_days_are_dates_under_a_dates_name(read):
    written = read(table(date=[date(2024, 1, 1) + timedelta(i) for i in range(20)]), scaling="auto")[0]
    assert read(table(date=45_292 + np.arange(20)), scaling="auto")[0] == written


def test_the_nan_that_python_writes_into_json_is_a_missing_number(read):
    records = [{"x": float("nan"), "city": "NaNs", "label": 0}, {"x": 2, "city": "NaNs", "label": 1}]
    assert read("".join(json.dumps(record) + "\n" for record in records))[0][0] == {"x is missing": 1, "city=NaNs": 1}


def test_a_later_day_above_12_tells_that_the_day_comes_first(read):
    days = [date(2024, 1, 2)] * 1200 + [date(2024, 1, 13), date(2024, 2, 1)]
    written = read(table(seen=[day.strftime("%d/%m/%Y") for day in days]), scaling="auto", ranks=2)
    assert written[0] == read(table(seen=days), scaling="auto")[0]
    assert read(table(seen=["01/02/2024"] * 2), written[2], scaling="auto")[0][0] == written[0][-1]


def test_milliseconds_within_one_minute_keep_their_differences(read):
    rows = read(table(sent=1_700_000_000_000 + np.array([0, 1, 2, 3])), scaling="auto")[0]
    np.testing.assert_allclose([row["sent"] for row in rows], (np.arange(4) - 1.5) / np.arange(4).std(), atol=1e-6)


@pytest.mark.parametrize("name", ["user", "store_id", "itemId", "zip"])
def test_whole_numbers_that_are_named_as_codes_are_categories(read, name):
    rows = read(table(**{name: ["7", "7.0", "8"], "n_items": [7, 7, 8]}))[0]
    assert rows[0] == rows[1] == {f"{name}=7": 1, "n_items": 7}


def test_unnamed_codes_get_a_feature_for_each_value_and_quantities_do_not(read):
    random = np.random.default_rng(0)
    code, age = random.integers(300, size=(2, 20_000))
    label = random.normal(size=300)[code] + age / 100 + random.normal(size=len(code)) > 1.5
    content = table(first=code, age=age, label=label)
    _, data, preprocessing = read(content, scaling="auto")
    assert preprocessing.encoding.level_names == ["first"]
    assert read(content, scaling="auto", ranks=3)[1].fingerprint == data.fingerprint


def test_a_heavy_tail_gets_a_logarithm_unless_the_label_follows_it_as_it_is(read):
    counts = np.random.default_rng(0).lognormal(4, 2, 2000).round()
    encoding = read(table(views=counts, label=counts > 50), scaling="auto")[2].encoding
    assert encoding.logs == [0]
    assert encoding.shift == pytest.approx([np.log1p(counts).mean()])
    assert read(table(views=counts, label=3 * counts), scaling="auto", task="regression")[2].encoding is None


def test_the_words_of_free_text_count(read):
    sentences = ["Good, very good", "It was\nbad", "Not so bad", "A good one"]
    rows = read(table(review=sentences))[0]
    assert rows[:2] == [{"review=good": 2, "review=very": 1}, {"review=it": 1, "review=was": 1, "review=bad": 1}]


def test_lists_are_several_categories_however_they_are_stored(read):
    tags = [["a", "b c"], ["b c"], [], ["a", "b c"]]
    expected = [{f"tags={tag}": 1 for tag in row} for row in tags]
    assert read(table(tags=list(map(str, tags))))[0] == expected
    assert read(table(tags=list(map("|".join, tags))))[0] == expected
    assert read({"tags": tags, "label": [0, 1, 0, 1]})[0] == expected
    assert read("".join(json.dumps({"tags": row, "label": i % 2}) + "\n" for i, row in enumerate(tags)))[0] == expected


def test_cells_that_start_like_comments_are_data(read):
    assert read("# A note\n" + table(colour=["none", "#ff0000", "red"], x=[1, 2, 3]))[0][1] == {
        "colour=#ff0000": 1,
        "x": 2,
    }


def test_parquet_json_lines_and_csv_give_the_same_prepared_data(read):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "city": random.choice(["Oslo", "Lima", "Rome", None], 60),
            "size": random.choice([0.5, 2, np.nan], 60),
            "user_id": random.integers(9, size=60),
            "label": random.choice(["no", "yes"], 60),
        }
    )
    forms = [frame.to_csv(index=False), frame, frame.astype({"city": "category", "user_id": float})]
    forms.append(frame.to_json(orient="records", lines=True))
    assert len({read(form, ranks=ranks)[1].fingerprint for form in forms for ranks in (1, 3)}) == 1


def test_sparks_vectors_structs_decimals_and_vectors_with_nulls_are_numbers(read):
    sparse = {"type": 0, "size": 3, "indices": [2], "values": [5.0]}
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 0.0, 2.0]}
    columns = {"v": [sparse, dense], "w": [[1.0, None], None], "s": [{"a": Decimal("1.5")}, {"a": Decimal(2)}]}
    first, second = read(columns | {"c": ["x", "x"], "label": [0, 1]})[0]
    assert first == {"v[2]": 5, "w[0]": 1, "w[1] is missing": 1, "s.a": 1.5, "c=x": 1}
    assert second == {"v[0]": 1, "v[2]": 2, "w[0] is missing": 1, "w[1] is missing": 1, "s.a": 2, "c=x": 1}


@pytest.mark.parametrize(
    "column", [pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())), [[0.5], [1.0, 2.0]], [b"\xff", b"\xfe"]]
)
def test_a_column_that_cannot_be_read_is_named_and_can_be_ignored(read, column):
    columns = {"odd": column, "x": [1, 2], "label": [0, 1]}
    with pytest.raises(DataError, match='column "odd" holds'):
        read(columns)
    assert read(columns, ignore="odd")[0] == [{"x": 1}, {"x": 2}]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"x": 1, "label": }', "not valid JSON"),
        ('{"x": "one", "label": 1}', "not readable as JSON Lines"),
        ('{"x": ' + "[" * 50_000 + "]" * 50_000 + "}", "nested"),
    ],
    ids=["broken", "two types", "deep"],
)
def test_a_bad_line_of_json_is_named(read, line, message):
    with pytest.raises(DataError, match=rf"table.txt:\d: .*{message}"):
        read('{"x": 1, "label": 0}\n\n{"x": 2, "label": 1}\n' + line + "\n")


def test_a_later_file_may_spell_its_categories_and_classes_otherwise(read):
    preprocessing = read(table(city=["Oslo", "Lima"], seat=["7", "x"], label=[">50K", "<=50K"]))[2]
    rows, data, _ = read(table(city=["OSLO", "Rome"], seat=["7.0", "X"], label=[">50k.", "<=50K."]), preprocessing)
    assert rows == [{"city=Oslo": 1, "seat=7": 1}, {"seat=x": 1}]
    assert data.targets(np.arange(2)).tolist() == [1, 0]
    assert data.unknown == {"city": 1}


def test_a_later_column_that_is_mostly_unknown_is_refused_with_both_spellings(read):
    preprocessing = read(table(country=["Norway", "Norway", "Peru"] * 4, x=range(12)))[2]
    later = table(country=["NO", "PE"] * 6, x=range(12))
    with pytest.raises(DataError, match='this file has "NO", and the training data "Norway"'):
        read(later, preprocessing, ranks=2)
    assert read(later, preprocessing, allow_unknown="country")[1].unknown == {"country": 12}


@pytest.mark.parametrize("keys", [{}, {"hash_features": 50}])
def test_a_batch_keeps_its_fields_apart(read, keys):
    content = table(city=["Oslo", "Lima", "Oslo"], x=[1, None, 3], tags=["a|b", "", "b"])
    batch = read(content, multi_categorical="tags", **keys)[1].take(np.array([2, 1, 0]))
    assert batch.fields.names == ["city", "tags"]
    assert batch.fields.numbers.tolist() == [[3, 0], [0, 1], [1, 0]]
    city_offsets, cities = batch.fields.rows("city")
    tag_offsets, tags = batch.fields.rows("tags")
    assert city_offsets.tolist() == [0, 1, 2, 3]
    assert cities[0] == cities[2] != cities[1]
    assert tag_offsets.tolist() == [0, 1, 1, 3]
    assert tags[0] == tags[2] != tags[1]


@pytest.mark.parametrize(
    ("content", "label"),
    [
        (
            "PassengerId,Survived,Sex,Age,Embarked\n"
            + "".join(f"{i + 1},{i % 2},m,{i}.5,{'SC'[i % 2]}\n" for i in range(9)),
            "Survived",
        ),
        (
            "age,city,income,churned\n" + "".join(f"{20 + i},{'ab'[i % 2]},{i}.5,{i // 5}\n" for i in range(9)),
            "churned",
        ),
        ("".join(f"{int(i > 1100)}\t{i % 7}\t{'ab'[i % 2]}\t{'' if i % 2 else hex(i)}\n" for i in range(1200)), 1),
        ("".join(f"{20 + i}, a{i % 3}, {'no' if i % 2 else 'maybe'}\n" for i in range(50)), 3),
    ],
    ids=["passengers", "churn", "clicks that start late", "census"],
)
def test_the_label_is_found_by_its_name_or_its_place(read, content, label):
    assert read(content)[2].label == label
