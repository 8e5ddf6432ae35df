import ast
from collections import Counter

from support import ROOT


def test_no_two_classes_of_the_package_share_a_name():
    paths = [*(ROOT / "mpi_ps").rglob("*.py"), ROOT / "mpi_ps/_kernels.pyi"]
    statements = [statement for path in paths for statement in ast.parse(path.read_text()).body]
    counts = Counter(statement.name.lstrip("_") for statement in statements if isinstance(statement, ast.ClassDef))
    assert len(counts) > 200
    assert [name for name, count in counts.items() if count > 1] == []
