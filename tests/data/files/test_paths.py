import bz2
import gzip
import lzma
import random
import zipfile

import pytest
from support import prepared_corpus

from mpi_ps import DataError
from mpi_ps.base import compression
from mpi_ps.base.compression import zstd
from mpi_ps.base.files import text_output
from mpi_ps.data.files.text import read_lines

TRIANGLE = {("a", "b"): 2, ("b", "c"): 1, ("c", "a"): 0.5}
CODECS = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": compression.zstd}


@pytest.mark.parametrize("suffix", [*CODECS, ".zip"])
def test_compression_goes_both_ways_and_a_cut_off_file_is_an_error(read_graph, tmp_path, suffix):
    content, path = "a b 2\nb c 1\nc a 0.5\n", tmp_path / f"edges.txt{suffix}"
    with text_output(path) as out:
        out.write(content)
    packed = path.read_bytes()
    assert (
        zipfile.ZipFile(path).read("edges.txt") if suffix == ".zip" else CODECS[suffix].decompress(packed)
    ) == content.encode()
    assert read_graph(None, path.name, ranks=2)[1] == TRIANGLE
    for damaged in (packed[:-6], content):
        with pytest.raises(DataError, match="cut off or damaged"):
            read_graph(damaged, path.name)


@pytest.mark.parametrize("suffix", CODECS)
def test_damage_at_the_start_of_a_second_stream_is_an_error(tmp_path, suffix):
    first = CODECS[suffix].compress(b"a b 2\n")
    second = CODECS[suffix].compress(b"b c 1\nc a 0.5\n")
    path = tmp_path / f"edges.txt{suffix}"
    path.write_bytes(first + second)
    assert len(list(read_lines(path))) == 3
    places = [0, 1, 2] if suffix == ".zst" else [0, 1, 2, 12]  # This zstd frame has no checksum of its content.
    flipped = [second[:at] + bytes([second[at] ^ 0xFF]) + second[at + 1 :] for at in places]
    for damaged in [*flipped, second[:1], second[:-6], b"b c 1\n"]:
        path.write_bytes(first + damaged)
        with pytest.raises(DataError, match="cut off or damaged"):
            list(read_lines(path))


@pytest.mark.parametrize("padding", [4, 200_000])
def test_an_xz_with_stream_padding_gives_all_edges(read_graph, padding):
    streams = [lzma.compress(text) for text in (b"a b 2\n", b"", b"b c 1\nc a 0.5\n")]
    assert read_graph(b"".join(stream + bytes(padding) for stream in streams), "edges.xz")[1] == TRIANGLE
    with pytest.raises(DataError, match="cut off or damaged"):
        read_graph(bytes(padding + 1).join(streams), "edges.xz")


@pytest.mark.parametrize("suffix", [".bz2", ".xz"])
def test_several_streams_are_read_from_any_place(tmp_path, suffix):
    content = random.Random(0).randbytes(150_000) + bytes(150_000)
    path = tmp_path / f"array{suffix}"
    path.write_bytes(CODECS[suffix].compress(content[:100_000]) + CODECS[suffix].compress(content[100_000:]))
    with compression.unpacked(path) as stream:
        for start, size in [(90_000, 20_000), (5, 10), (140_000, 200_000), (0, 300_000)]:
            stream.seek(start)
            assert stream.read(size) == content[start : start + size]
            assert stream.tell() == min(start + size, len(content))


def test_a_zip_must_hold_one_file_besides_what_a_mac_adds(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "data.zip", "w") as archive:
        archive.writestr("__MACOSX/._one", "\0")
        archive.writestr("one", "text")
    assert list(read_lines(path)) == [(1, "text")]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("two", "more")
    with pytest.raises(DataError, match="holds 2 files"):
        list(read_lines(path))


SPARK = {
    "_SUCCESS": "",
    ".part-00000-0b1c2d3e-aaaa-4bbb-8ccc-0123456789ab-c000.csv.crc": "\0",
    "_temporary/0/part-9": "x,y,7\n",
    "part-00000-0b1c2d3e-aaaa-4bbb-8ccc-0123456789ab-c000.csv": "",
    "part-00001-0b1c2d3e-aaaa-4bbb-8ccc-0123456789ab-c000.csv": "left,right,plays\n",
    "part-00002-0b1c2d3e-aaaa-4bbb-8ccc-0123456789ab-c000.csv": "left,right,plays\na,b,2",
    "part-00003-0b1c2d3e-aaaa-4bbb-8ccc-0123456789ab-c000.csv.gz": gzip.compress(b"left,right,plays\nb,c,1\nc,a,0.5\n"),
}
HIVE = {
    "day=1/000000_0": "a\x01b\x012\n",
    "day=2/000000_0": "b\x01c\x011\n",
    "day=2/000000_0_copy_1": "c\x01a\x010.5\n",
}
SPLIT = {"xaa": "source,target,weight\na,b,2\n", "xab": "b,c,1\nc,a,0.5\n"}
REORDERED = {"1.csv": "from,to,weight\na,b,2\n", "2.csv": "\ufeffWEIGHT,FROM,TO\r\n1,b,c\r\n0.5,c,a\r\n"}


@pytest.mark.parametrize("parts", [SPARK, HIVE, SPLIT, REORDERED], ids=["Spark", "Hive", "split", "reordered"])
@pytest.mark.parametrize("ranks", [1, 3])
def test_a_folder_of_parts_is_one_file(read_graph, save, parts, ranks):
    for name, content in parts.items():
        save(content, f"parts/{name}")
    assert read_graph(None, "parts", ranks=ranks)[1] == read_graph(None, "parts/*", ranks=ranks)[1] == TRIANGLE


def test_a_row_that_starts_every_part_is_a_header_even_among_text_ids(read_graph, save):
    save("left right\nx y\n", "parts/0")
    save("left right\ny z\n", "parts/1")
    assert read_graph(None, "parts")[0] == set("xyz")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges.txt": "a b\n", "labels.txt": "a red\n"}, "do not look like parts"),
        ({"1.csv": "from,to,weight\na,b,2\n", "2.csv": "from,to,time\nb,c,1\n"}, "2.csv:1: this header is not that of"),
        ({"source=a/0.csv": "target,n\nb,2\n"}, "only in the folders' names"),
        ({"1.csv": "1,2\n2,3\n", "2.csv": "x\n3,4\n"}, "2.csv:1: .* too few fields"),
        ({"_SUCCESS": ""}, "no data in it"),
    ],
)
def test_files_that_are_not_parts_of_one_are_refused(read_graph, save, files, message):
    for name, content in files.items():
        save(content, f"parts/{name}")
    with pytest.raises(DataError, match=message):
        read_graph(None, "parts")


@pytest.mark.parametrize(
    "rows", [["a,b,y\n1,2,oak\n", "a,b,y\n", "a,b,y\n3,4.5,elm\n"], ["oak 0:1 1:2\n", "", "elm 0:3 1:4.5"]]
)
@pytest.mark.parametrize("ranks", [1, 3])
def test_a_tables_parts_and_splits_may_be_folders(read_table, save, rows, ranks):
    for number, content in zip((2, 3, 10), rows, strict=True):
        save(content, f"data/train/data_{number}")
    save(rows[2], "data/test/data_0")
    for name in ("data", "data/train"):
        assert read_table(None, name, ranks=ranks)[:2] == ([[1, 2], [3, 4.5]], ["oak", "elm"])
    terms = read_table(None, "data/train/data_*")[2]
    assert read_table(None, "data", terms, "test")[:2] == ([[3, 4.5]], ["elm"])


def test_a_text_in_parts_is_the_text_in_one_file(save, tmp_path):
    save("one two\nthree\n", "parts/part-0")
    save("two two\n", "parts/part-1")
    save("one two\nthree\ntwo two\n", "whole")
    assert prepared_corpus(tmp_path, "parts", 2).checksums == prepared_corpus(tmp_path, "whole").checksums


def test_a_glob_leaves_out_sparks_failed_attempts(read_graph, save):
    save("a b\n", "out/part-0")
    save("x y\n", "out/_temporary/0/part-0")
    assert read_graph(None, "out/**/part-*")[0] == {"a", "b"}


@pytest.mark.parametrize("path", ["out", "out/*.txt"])
def test_a_delta_lake_table_is_refused_by_name(read_graph, read_table, save, path):
    save("a b\n", "out/part-0.txt")
    save("{}", "out/_delta_log/0.json")
    for read in (read_graph, read_table):
        with pytest.raises(DataError, match="Delta Lake"):
            read(None, path)


def test_zstd_with_a_long_window_is_read(read_graph):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    assert read_graph(compressor.compress(b"a b\n") + compressor.flush(), "edges.zst")[0] == {"a", "b"}
