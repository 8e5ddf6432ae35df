import pickle

import numpy as np
import pytest
from support import assert_same_bits, cli, python

from mpi_ps import DataError
from mpi_ps.data.prepared import open_prepared, write_prepared


def write(folder, **arrays):
    return write_prepared(folder, "test", lambda staging: staging.save(**arrays) or {})


def test_preparing_again_replaces_the_arrays_and_keeps_the_users_files(tmp_path):
    write(tmp_path / "d", old=np.arange(3), both=np.arange(4))
    (tmp_path / "d/README").write_text("mine")
    write(tmp_path / "d", new=np.arange(5), both=np.arange(6))
    assert sorted(path.name for path in (tmp_path / "d").iterdir()) == [
        "README",
        "both.npy",
        "new.npy",
        "prepared.json",
    ]
    assert len(open_prepared(tmp_path / "d", "test")["both"]) == 6


def test_a_users_own_array_is_never_overwritten(tmp_path):
    write(tmp_path / "d", old=np.arange(3))
    (tmp_path / "d/new.npy").write_text("mine")
    with pytest.raises(DataError, match="would be overwritten"):
        write(tmp_path / "d", new=np.arange(5))
    assert (tmp_path / "d/new.npy").read_text() == "mine" and "old" in open_prepared(tmp_path / "d", "test")


def test_open_data_outlasts_its_folder_and_a_rank_that_opens_it_late_notices(tmp_path):
    data = write(tmp_path / "d", tokens=np.arange(3))
    on_its_way = pickle.dumps(data)
    write(tmp_path / "d", tokens=np.arange(9))
    assert data["tokens"].tolist() == [0, 1, 2]
    with pytest.raises(DataError, match="prepared anew"):
        pickle.loads(on_its_way)


def test_a_job_keeps_its_corpus_when_another_is_prepared_into_its_folder(word2vec, tmp_path, chain):
    config, *settings = word2vec.words()
    cli("prepare", config, tmp_path / "text", *settings)
    swap = f"main(['prepare', {str(config)!r}, 'text', '--set=data.path={chain / 'train.txt'}'])"
    code = f"import mpi_ps, sys; from mpi_ps.cli import main\nswap = lambda record: record['step'] == 10 and {swap}\n"
    code += "mpi_ps.train(sys.argv[1], [word[6:] for word in sys.argv[2:]], callbacks=[swap])"
    python("-c", code, *word2vec.words(data__path="text"), ranks=2, cwd=tmp_path)
    assert len(open_prepared(tmp_path / "text", "corpus")["counts"]) == 12
    word2vec.fork("straight").train(2)
    assert_same_bits(word2vec.arrays(), word2vec.fork("straight").arrays())


def test_bytes_that_the_file_system_changes_never_get_a_valid_checksum(tmp_path):
    def build(staging):
        part = staging.write("numbers", np.int64, [np.arange(1, 1000)])
        with part.path.open("r+b") as stream:
            stream.seek(4096)
            stream.write(bytes(100))
        staging.contribute("numbers", part)
        return {}

    with pytest.raises(OSError, match="other bytes than were written"):
        write_prepared(tmp_path / "d", "test", build)
    assert not list(tmp_path.iterdir())
