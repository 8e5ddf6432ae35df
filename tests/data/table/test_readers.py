import gzip
import struct

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps import DataError
from mpi_ps.kernels import native


@pytest.fixture
def read(read_table):
    return read_table


@pytest.mark.parametrize(("no", "yes"), [("-1", "+1"), ("0", "1"), ("1", "2.0")])
def test_libsvm_dialects_are_read_and_a_test_file_may_have_another_label_pair(read, no, yes):
    x, y, preprocessing = read(f"\ufeff# head\r\n{yes} qid:3 0:1 2:.5 #why: this\r\n\r\n{no}  \r\n{no}\t1:-2e0 ")
    assert x == [[1, 0, 0.5], [0, 0, 0], [0, -2, 0]] and y == [preprocessing.info.classes[i] for i in (1, 0, 0)]
    assert read("1 1:3 9:7\n-1 0:1\n", preprocessing=preprocessing)[:2] == (
        [[0, 3, 0], [1, 0, 0]],
        preprocessing.info.classes[::-1],
    )


def test_a_libsvm_index_that_float32_cannot_hold_is_read_exactly():
    indices = [2**24 + 1, 2**24 + 3, 10**9 + 1, 2**31 - 1]
    line = "1 " + " ".join(f"{index}:0.5" for index in indices) + "\n"
    _, found, _, _ = native.parse_libsvm(np.frombuffer(line.encode(), np.uint8), True, 0)
    assert found.tolist() == indices


def test_huge_indices_need_hashing(read):
    rows = f"1 {2**32}:1 {2**64 + 1}:2\n0 {2**64 + 2}:4\n"
    with pytest.raises(DataError, match=r"table:1: index .*data.hash_features"):
        read(rows)
    assert [sorted(filter(None, row)) for row in read(rows, hash_features=999)[0]] == [[1, 2], [4]]


@pytest.mark.parametrize(
    "content",
    [
        "1,2,oak\n3,4.5,elm\n",
        "oak,1,2\nelm,3,4.5\n",
        "a,b,kind\n1,2,oak\n3,4.5,elm",
        '\ufeffTrees\r\n\r\nLabel;A;B\r\n"oak";1;2\r\n;;\r\nelm;3;4.5\r\n',
        "a,,b,y\n1,,2,oak\n3,,4.5,elm\n",
        ",a,b,y\n0,1,2,oak\n1,3,4.5,elm\n",
        "a\tb\tkind\n1\t2\toak\n3\t4.5\telm\n",
    ],
)
def test_csv_dialects_give_the_same_table(read, content):
    assert read(content)[:2] == ([[1, 2], [3, 4.5]], ["oak", "elm"])


@pytest.mark.parametrize("missing", ["", "NaN", "NA", "?"])
def test_a_missing_number_counts_as_its_columns_mean(read, missing):
    assert read(f"a,b,y\n0,2,p\n0,{missing},q\n0,6,p\n", scaling="auto")[0] == [[0, -1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["oak", "OAK", "elm", "elm."], ["oak", "oak", "elm", "elm"]),
        (["+1", "1.0", "1", "-1"], ["1", "1", "1", "-1"]),
        (["250.0", "250.00", "007", "a", "A"], None),
        (["250.0", "250.00", "7"], None),
    ],
)
def test_classes_are_as_written_but_for_letter_case_and_plain_whole_numbers(read, labels, classes):
    assert read("x,label\n" + "".join(f"0.5,{label}\n" for label in labels))[1] == (classes or labels)


def test_test_columns_are_matched_by_name_and_scaled_like_the_training_data(read):
    preprocessing = read("a,b,y\n0,10,p\n2,30,q\n", scaling="auto")[2]
    assert read("B,A,y\n40,1,q\n", preprocessing=preprocessing)[:2] == ([[0, 2]], ["q"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,y\n1,2,p\n1,2,\n1,2,q\n", "table:3: column y: the label is missing"),
        ("3,2,p\n4,2,q,9\n5,2,q\n", "table:2: 4 fields"),
        ("1.5;2;p\n1;2,5;q\n", 'table:2: column 2: "2,5" .*data.decimal'),
        ('a,b,y\n1,"1,787",p\n1,2,q\n', "table:2: .* may be 1.787 or 1787"),
        ("1,2 1:1\n2 1:1\n", 'table:1: "1,2" is several labels'),
        ("1 1:1\n0 2\n", 'table:2: "2" is not index:value'),
        ("1 1:1\n0 2:inf\n", "table:2: .*not a finite number"),
        ("1 1:1\n2:1 3:1\n", "table:2: the row has no label"),
        ("".join(f"1,{i}.5\n" for i in range(50)), "regression"),
        ("a,b,y\n1,2,p\n#DIV/0!,2,q\n", "table:3: #DIV/0! is a spreadsheet's error"),
        ("", "no examples"),
    ],
)
def test_bad_tables_get_row_and_column(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_idx_npy_npz_and_hdf5_give_the_same_splits(read, tmp_path):
    x, y = np.arange(24, dtype=np.uint8).reshape(4, 2, 3), np.array([0, 1, 1, 0], np.uint8)
    arrays = {"x_train": x, "y_train": y, "x_test": x[::-1], "y_test": 1 - y}
    for folder in ("idx", "npy"):
        (tmp_path / folder).mkdir()
    for name, array in arrays.items():
        np.save(tmp_path / "npy" / name, array)
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        file = f"{name[2:].replace('test', 't10k')}-{'images-idx3' if name[0] == 'x' else 'labels-idx1'}-ubyte.gz"
        (tmp_path / "idx" / file).write_bytes(gzip.compress(header + array.tobytes()))
    np.savez(tmp_path / "d.npz", **arrays)
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.update({f"{name[2:]}/{name[0]}": array for name, array in arrays.items()})
    for name in ("idx", "npy", "d.npz", "d.h5", "npy/x_train.npy", "idx/train-images-idx3-ubyte.gz"):
        assert read(None, name)[:2] == read(None, name, ranks=2)[:2] == (x.tolist(), list("0110"))
        assert "/" in name or read(None, name, split="test")[:2] == (x[::-1].tolist(), list("1001"))


def test_pickles_and_cut_off_arrays_are_refused(read, tmp_path):
    np.savez(tmp_path / "d.npz", x=np.array([{}, {}]), y=[0, 1])
    with pytest.raises(DataError, match="never loaded"):
        read(None, "d.npz")
    with pytest.raises(DataError, match="not readable as idx"):
        read(struct.pack(">HBBII", 0, 8, 2, 5, 5) + b"123", "images-idx2")


@given(
    st.lists(
        st.tuples(st.floats(-9, 9, width=32), st.dictionaries(st.integers(0, 9), st.floats(-9, 9, width=32))),
        min_size=1,
    )
)
def test_any_libsvm_rows_come_back(read, rows):
    text = "".join(f"{y!r} " + " ".join(f"{i}:{value!r}" for i, value in row.items()) + "\n" for y, row in rows)
    x, y, _ = read(text, format="libsvm", task="regression", features=10)
    assert (x, y) == ([[row.get(i, 0) for i in range(10)] for _, row in rows], [[y] for y, _ in rows])


@pytest.mark.parametrize("name", ["rownames", "Unnamed: 0", "id"])
def test_row_numbers_are_no_feature_unless_the_model_was_trained_on_them(read, name):
    content = f"{name},x,kind\n" + "".join(f"{i + 1},0.5,{'ab'[i % 2]}\n" for i in range(6))
    x, _, preprocessing = read(content)
    assert x == read(content, preprocessing=preprocessing)[0] == [[0.5]] * 6
    preprocessing.columns, preprocessing.info.shape = [name.lower(), "x"], (2,)
    assert read(content, preprocessing=preprocessing)[0][0] == [1, 0.5]


def test_a_last_column_of_measurements_is_not_taken_for_classes(read):
    assert read("0\t-1\t7.25\n1\t1\t7.25\n0\t-1\t71.28\n1\t1\t71.28\n")[1] == list("0101")


def test_a_faulty_first_row_is_not_taken_for_a_second_header(read):
    assert read("a,b,y\n(m),(kg),\n1,2,p\n3,4,q\n5,6,q\n")[0] == [[1, 2], [3, 4], [5, 6]]
    with pytest.raises(DataError, match='table:2: column a: "l"'):
        read("a,b,y\nl,2,p\n3,4,q\n5,6,q\n7,8,q\n")


def test_libffm_rows_and_rows_without_labels_are_read(read):
    x, y, preprocessing = read("1 0:0:1 1:2:0.5\n0 0:1:1\n")
    assert (x, y) == ([[1, 0, 0.5], [0, 1, 0]], ["1", "0"])
    assert read("0:1 2:0.5\n1:1\n", preprocessing=preprocessing, labelled=False)[0] == x


@given(
    st.lists(st.sampled_from(["1", "0", ":", " ", "\n", "#", ",", "qid", "-", ".", "e", "y", '"', ";"]), max_size=40)
)
def test_junk_gives_a_table_or_a_data_error(read, parts):
    for form in ("libsvm", "csv"):
        try:
            x, y, _ = read("".join(parts), format=form, features=20)
        except DataError as error:
            assert "table" in str(error)
        else:
            assert len(x) == len(y) > 0
