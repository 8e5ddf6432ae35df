from collections import defaultdict

import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest
from hypothesis import given

from mpi_ps.data.attributes.conditions import Condition
from mpi_ps.data.attributes.features import AttributeFeatures
from mpi_ps.data.attributes.id_lists import read_ids
from mpi_ps.data.attributes.reader import AttributeReader
from mpi_ps.data.files.dialect import DelimitedSettings
from mpi_ps.data.prepared import split_names
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.errors import ConfigError, DataError

FILMS = """title,Movie_ID,genres,year,price,new,added
A tale of two,a,Comedy|Drama,1995,$5.00,true,2024-01-31
The tale of one,b,Drama,1980,$12.50,false,2024-02-01
Two of a kind,c,Sci-Fi|Drama,2001,,true,2024-03-05
One of those days,d,Comedy,1995,$20.00,false,2023-12-24
"""


def read(path, features=None, **keys):
    trained = (features.encoding, features.used) if features else ()
    return AttributeReader([path], TableSettings(path="", **keys), "item", *trained).read()


def meeting(table, text):
    return "".join(np.array(split_names(table.ids))[Condition.of(text).holds_in(table)])


@pytest.fixture(params=["as it is", "from a spreadsheet", "parquet"])
def films(request, tmp_path):
    path = tmp_path / "films.csv"
    path.write_text(FILMS)
    if request.param == "from a spreadsheet":
        path.write_text("\ufeffOur films\r\n\r\n" + FILMS.replace(",", ";").replace("\n", "\r\n") + ";;;;;;\r\n")
    if request.param == "parquet":
        frame = pd.read_csv(path, parse_dates=["added"])
        frame.assign(genres=frame.genres.str.split("|")).to_parquet(path := tmp_path / "films.parquet")
    return read(path, multi_categorical="genres")


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("genres=comedy", "ad"),
        ("GENRES = Sci-Fi|Comedy", "acd"),
        ("genres!=Drama", "d"),
        ("year>=1995", "acd"),
        ("year=1980|2001", "bc"),
        ("price<20", "ab"),
        ("price!=5", "bd"),
        ("new=true", "ac"),
        ("added>2024-01-31", "bc"),
        ("title=Tale two", "a"),
    ],
)
def test_a_condition_picks_the_rows_that_a_reader_would(films, condition, ids):
    assert meeting(films, condition) == ids


@pytest.mark.parametrize("condition", ["year", "year>soon", "year<1|2", "added>yesterday"])
def test_a_condition_that_means_nothing_is_refused(films, condition):
    with pytest.raises(ConfigError, match="condition"):
        meeting(films, condition)


def test_recboles_types_are_heeded(tmp_path):
    rows = "item_id:token\tyear:token\tclass:token_seq\n1\t1995\tWar Drama\n2\tunknown\tDrama\n3\t1980\tWar\n"
    (tmp_path / "ml.item").write_text(rows)
    table = read(tmp_path / "ml.item")
    assert (meeting(table, "class=war"), meeting(table, "year<1990")) == ("13", "3")


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from(["red", "big", "old"])), min_size=1))
def test_an_id_on_several_rows_has_the_categories_of_all(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("tags") / "tags.csv"
    path.write_text("item,tag\n" + "".join(f"{item},{tag}\n" for item, tag in rows))
    expected = defaultdict(set)
    for item, tag in rows:
        expected[tag].add(item)
    table = read(path)
    assert {tag: set(meeting(table, f"tag={tag}")) for tag in expected} == expected


def test_a_later_file_gives_the_same_bags_in_another_order_and_letter_case(tmp_path):
    (tmp_path / "old.csv").write_text("id,colour,size\na,Red,1\nb,Red,2\nc,Blue,3\nd,Blue,4\n")
    (tmp_path / "new.csv").write_text("SIZE;stock;ID;Colour\n3;9;x;blue\n1;9;y;green\n")
    old = read(tmp_path / "old.csv")
    features = AttributeFeatures.of(old, used=old.encoding.names)
    old_bags = features.bags(old)
    new_bags = features.bags(read(tmp_path / "new.csv", features))
    assert new_bags.take(np.array([0])).places.tolist() == old_bags.take(np.array([2])).places.tolist()
    assert new_bags.take(np.array([1])).places.tolist() == old_bags.take(np.array([0])).places.tolist()[:2]

    (tmp_path / "new.csv").write_text("id,size\nx,3\n")
    with pytest.raises(DataError, match=r'new\.csv:1: no column "colour"'):
        read(tmp_path / "new.csv", features)


@pytest.mark.parametrize(("row", "message"), [(",4", "the id is empty"), ("z,1,2", "3 fields"), ("z,#REF!", "error")])
def test_a_bad_row_is_named_by_its_line(tmp_path, row, message):
    rows = "".join(f"i{number},{number}.5\n" for number in range(30))
    (tmp_path / "items.csv").write_text(f"item,price\n{rows}{row}\n")
    with pytest.raises(DataError, match=f"items.csv:32: .*{message}"):
        read(tmp_path / "items.csv")


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("7\n8\n", ["7", "8"]),
        ("tea\n7\n8\n9\n", ["tea", "7", "8", "9"]),
        ("\ufeffitem_id\r\n7\r\n\r\n8", ["7", "8"]),
        ("why,SKU\nsold out,7\nrecalled,8\n", ["7", "8"]),
        ("Toy Story\nGood, Bad and Ugly\n", ["Toy Story", "Good, Bad and Ugly"]),
        ("", []),
    ],
)
def test_a_list_of_ids_is_read_as_people_save_it(tmp_path, text, ids):
    (tmp_path / "ids.txt").write_text(text)
    assert split_names(read_ids([tmp_path / "ids.txt"], DelimitedSettings(), "item", set(ids))) == ids
