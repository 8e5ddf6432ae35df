import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps import DataError


@pytest.fixture
def read(read_features):
    return read_features


CLEAN = "city,age,tags,click\nOslo,30,a|b,1\nLima,,b,0\nOslo,5,,0\n"
ROWS = [
    {"age": 30, "city=Oslo": 1, "tags=a": 1, "tags=b": 1},
    {"age is missing": 1, "city=Lima": 1, "tags=b": 1},
    {"age": 5, "city=Oslo": 1},
]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "Clicks of May\n\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("Oslo", '"Oslo"'),
        CLEAN.replace("Lima,,", "Lima,NA,"),
        CLEAN.replace("Lima,,", "Lima,?,"),
        CLEAN.replace(",", ", "),
    ],
)
def test_text_missing_values_and_lists_are_read_alike_in_any_dialect(read, content):
    assert read(content, multi_categorical="tags")[0] == ROWS


def test_later_files_are_matched_by_name_and_new_or_rare_values_are_left_out(read):
    preprocessing = read(CLEAN, min_count=2, ignore="tags")[2]
    later = read("CLICK,age,City\n1,2,Oslo\n0,3,Lima\n0,,Rome\n", preprocessing, ignore="tags")[0]
    assert later == [{"age": 2, "city=Oslo": 1}, {"age": 3}, {"age is missing": 1}]
    with pytest.raises(DataError, match='no column "city"'):
        read("town,age,click\nOslo,1,1\n", preprocessing)


def test_criteos_layout_has_its_label_first_and_may_end_in_empty_cells(read):
    rows, table, _ = read("0\t1\t\t68fd1e64\t80e26c9b\n1\t\t-1\t287e684f\t\n0\t3\t4\t68fd1e64\t0a519c5c\n")
    assert rows[1] == {"3": -1, "2 is missing": 1, "4=287e684f": 1, "5=": 1}
    assert table.targets(np.arange(3)).tolist() == [0, 1, 0]


def test_whole_numbers_that_may_be_codes_are_asked_about(read):
    content = "role,age,label\n" + "".join(f"{117_908 + 373 * (i % 7)},{20 + i % 30},{i % 2}\n" for i in range(60))
    with pytest.raises(DataError, match=r'(?s)"role" could be codes.*categorical = \["role"\].*numeric = \["role"\]'):
        read(content)
    assert read(content, numeric="role")[0][0] == {"role": 117_908, "age": 20}
    assert read(content, categorical="role")[0][0] == {"role=117908": 1, "age": 20}
    assert read(content, categorical="all")[0][0] == {"role=117908": 1, "age=20": 1}


def test_ids_and_weights_are_no_features(read):
    rows, table, _ = read("key,w,city,label\n007,1,Oslo,a\n8,3,Lima,b\n", id="key", weight="w")
    assert rows == [{"city=Oslo": 1}, {"city=Lima": 1}] and table.ids(np.arange(2)) == {"key": ["007", "8"]}
    assert table.weights(np.arange(2)).tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("row", "keys", "message"),
    [
        ("Rome,old,a,1", {}, r"(?s)table.txt:5: .*age.*categorical = "),
        ("Rome,1,a,", {}, r"table.txt:5: .*label is missing"),
        ("Rome,1", {}, r"table.txt:5: .*ends early"),
        ("Rome,-1,a,1", {"weight": "age"}, r"table.txt:\d: .*age"),
        ("", {"categorical": "click"}, "has another role"),
        ("", {"ignore": "cty"}, "data.ignore"),
    ],
)
def test_a_bad_row_or_role_is_named(read, row, keys, message):
    with pytest.raises(DataError, match=message):
        read(CLEAN + row + "\n", **keys)


@given(st.lists(st.tuples(*[st.sampled_from(["a", "b", "é", "c d", "x1"])] * 2), min_size=4), st.integers(2, 4))
def test_any_ranks_give_the_same_rows_by_vocabulary_or_by_hash(read, cells, ranks):
    content = "p,q,label\n" + "".join(f"{p},{q},{i % 2}\n" for i, (p, q) in enumerate(cells))
    rows, table, _ = read(content, ranks=ranks)
    assert rows == [{f"p={p}": 1, f"q={q}": 1} for p, q in cells] and table.fingerprint == read(content)[1].fingerprint
    hashed = read(content, ranks=ranks, hash_features=4000)[0]
    assert len(set(zip(cells, map(str, hashed), strict=True))) == len(set(cells)) == len(set(map(str, hashed)))


def test_two_spellings_of_a_category_are_one_unless_they_are_single_letters(read):
    rows = read("city,grade,label\nOslo,a,p\nOSLO,A,q\n")[0]
    assert rows == [{"city=oslo": 1, "grade=a": 1}, {"city=oslo": 1, "grade=A": 1}]
