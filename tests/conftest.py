import hypothesis
import pytest

pytest.register_assert_rewrite("support")

from support import Run  # noqa: E402

from mpi_ps.data.generate import write_communities  # noqa: E402

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def communities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("communities")
    write_communities(folder, nodes=600, communities=4, mixing=0.3)
    return folder


@pytest.fixture
def line(tmp_path, communities):
    """A LINE run of 100 steps."""
    settings = {"model__dim": 20, "train__samples": 1_000_000, "train__batch": 10_000}
    return Run("line", tmp_path / "run", data__path=communities / "edges.txt", **settings)
