import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps.data.batches import Batches, Dataset


class Sentences(Dataset):
    uneven = True

    def __init__(self, sizes):
        self.sizes = np.array(sizes)

    def __len__(self):
        return len(self.sizes)

    def sizes_of(self, examples):
        return self.sizes[examples]


@given(st.lists(st.sampled_from([1, 2, 9, 250]), min_size=1, max_size=40), st.integers(1, 7))
def test_sentences_are_shared_by_their_words_and_no_worker_goes_without(sizes, workers):
    batches = Batches(data := Sentences(sizes), 40, 1, 0)
    parts, firsts = zip(*(batches.share(0, worker, workers) for worker in range(workers)), strict=True)
    words = [data.sizes_of(part).sum() for part in parts]
    assert np.concatenate(parts).tolist() == batches.examples(0).tolist()
    assert list(firsts) == np.cumsum([0, *words[:-1]]).tolist()
    assert all(words) == (len(sizes) >= workers) and max(words) <= sum(sizes) / workers + max(sizes)
