import pytest
from support import python

torch = pytest.importorskip("torch")

REPORT_THREADS = """
import torch
from mpi_ps.base.threads import computing_threads

before = torch.get_num_threads()
with computing_threads(2):
    print(torch.__config__.parallel_info())
assert torch.get_num_threads() == before
"""


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="this PyTorch has no MKL")
def test_pytorchs_matrix_products_get_the_ranks_threads_under_mpirun():
    assert python("-c", REPORT_THREADS, ranks=2).out.count("mkl_get_max_threads() : 2") == 2
