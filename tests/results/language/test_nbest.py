from types import SimpleNamespace

import numpy as np
import pytest

from mpi_ps import DataError
from mpi_ps.results.language.nbest import read_weights, rescore

INI = "[weight]\nUnknownWordPenalty0= 1\nLM0= {}\nWordPenalty0= -1\nCSLM0= 0\n"
LIST = "0 ||| a b c ||| LM0= -10 WordPenalty0= -3 ||| -2\n0 ||| a zzz c ||| LM0= -8 WordPenalty0= -3 ||| -101\n"


class Lengths:
    """Gives every word that it knows -1, and any other -5."""

    weight = 1
    reading = SimpleNamespace(encoding="utf-8")

    def features_beside(self, path):
        return None

    def known_words(self):
        return {"a", "b", "c", "a|b"}

    def score_all(self, sentences):
        for words, _ in sentences:
            values = np.array([-1.0 if word in self.known_words() else -5.0 for word in words])
            yield SimpleNamespace(by_sentence=lambda weight, values=values: [values])


@pytest.fixture
def totals(tmp_path):
    def totals(nbest, weights=None):
        (tmp_path / "list").write_text(nbest)
        (tmp_path / "weights").write_text(weights or "")
        parsed = read_weights(tmp_path / "weights") if weights else 1.0
        groups = rescore(Lengths(), tmp_path / "list", "CSLM0", parsed)
        return [float(fields[3]) for group in groups for fields in group]

    return totals


def test_the_part_of_a_total_that_moses_does_not_print_is_kept(totals, caplog):
    assert totals(LIST, INI.format(0.5)) == [-2, -101]
    assert totals(LIST, "0.5 -1 0") == [-2, -101]
    assert not caplog.text
    assert totals(LIST, INI.format(1)) == [-7, -105]
    assert "do not give the line's total" in caplog.text
    assert totals("0 ||| a ||| LM0= -4 ||| -9.5\n", "LM0= 0.5\nFixed0= 1\nCSLM0= 2") == [-11.5]


def test_a_sparse_feature_without_a_weight_counts_for_nothing(totals):
    nbest = "0 ||| a ||| LM0= -4 pp_a~b= 1 pp_c~d= 2 ||| 0\n"
    weights = "LM0= 1\npp_c~d= 3\npp_x~y= 9\nCSLM0= 1"
    assert totals(nbest, weights) == [1]


def test_named_weights_for_an_unlabelled_list_are_refused(totals):
    with pytest.raises(DataError, match="list:1: the features have no names"):
        totals("0 ||| a ||| -3 -10 ||| -2\n", "[weight]\nLM0= 0.5\nWordPenalty0= -1\nCSLM0= 1\n")


def test_segment_marks_and_factors_are_not_scored_as_words(totals):
    texts = ["a b |0-1| c |2-2|", "a b c |0-2,wa=0-0|", "a|DT b|NN|x c|VB", "a|b a|b c"]
    nbest = "".join(f"0 ||| {text} ||| LM0= -5 ||| -1\n" for text in texts)
    assert totals(nbest) == [-4] * 4
