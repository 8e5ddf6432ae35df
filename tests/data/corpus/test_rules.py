import pytest

from mpi_ps.data.corpus.rules import TextRules


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (TextRules(), "“Don't,” É-mail 3.14... </s>"),
        (TextRules(lowercase=True, punctuation="drop"), "don't é-mail 3.14 </s>"),
        (TextRules(punctuation="split"), "“ Don't , ” É-mail 3.14 . . . </s>"),
    ],
)
def test_marks_leave_a_words_ends_and_stay_inside_it(rules, expected):
    assert rules.apply_to_bytes("“Don't,” É-mail 3.14... </s>".encode()).decode().split() == expected.split()
