import math

import numpy as np
import pytest

from mpi_ps.kernels import native

ROWS = 4
WIDTH = 3


class Replicas:
    def __init__(self, count):
        self.tables = np.ones((count, ROWS, WIDTH), np.float32)
        self.copies = [native.TableCopy(table, np.arange(ROWS, dtype=np.int32)[::-1].copy()) for table in self.tables]
        for copy in self.copies:
            copy.agree()

    def send(self, places=ROWS):
        room = np.empty((len(self.copies), 100), np.uint32)
        self.sent = [out[: copy.find_changes(0, 1, places, out)] for copy, out in zip(self.copies, room, strict=True)]

    def merge(self, most_gain=math.inf):
        out = np.empty(100, np.uint32)
        merged = out[: self.copies[0].merge(self.sent, most_gain, out)]
        for copy, sent in zip(self.copies, self.sent, strict=True):
            copy.apply(merged, sent)


def test_different_changes_add_up_and_equal_ones_count_once():
    replicas = Replicas(3)
    replicas.tables[:, 0] += np.eye(3)
    replicas.tables[:, 1] += [2, 0, 4]
    replicas.tables[1, 2] += 0.5
    replicas.send()
    replicas.merge()
    assert [len(sent) // replicas.copies[0].change_words for sent in replicas.sent] == [2, 3, 2]
    for table in replicas.tables:
        assert table.tolist() == [[2, 2, 2], [3, 1, 5], [1.5, 1.5, 1.5], [1, 1, 1]]


def test_a_merged_change_is_at_most_a_multiple_of_the_mean():
    replicas = Replicas(3)
    replicas.tables[:, 0] += np.eye(3)
    replicas.send()
    replicas.merge(most_gain=1.5)
    assert replicas.tables[0, 0] == pytest.approx([1.5] * 3)


def test_what_is_learnt_while_a_merge_travels_is_kept_and_goes_into_the_next():
    replicas = Replicas(2)
    replicas.tables[0, 3] += 1
    replicas.tables[0, 0] += 8  # It is too rare for the first merge.
    replicas.send(places=1)
    replicas.tables[1, 3] += 4
    replicas.merge()
    assert replicas.tables[:, :, 0].tolist() == [[9, 1, 1, 2], [1, 1, 1, 6]]
    replicas.send()
    replicas.merge()
    assert replicas.tables[:, :, 0].tolist() == [[9, 1, 1, 6]] * 2
