"""Settings that every job's `cluster` section has."""

from mpi_ps.base.settings import Count, Duration, Settings, Whole


class ClusterSettings(Settings):
    servers: Whole = 0
    """How many of the last ranks only serve. With 0, servers share the workers' ranks."""
    threads: Count | None = None
    """Threads of BLAS and PyTorch for each rank. Unset, the cores that a rank has to itself."""
    ranks_per_node: Count | None = None
    """Treats each group of this many ranks on a machine as a node of its own."""
    timeout: Duration = "5m"
    """The job ends when a rank has been silent, or blocked without working, for this long."""
    busy_timeout: Duration = "2h"
    """The job ends when one activity (a step, a validation, a checkpoint, preparing data) takes this long."""
    check_memory: bool = True
    """Refuses to start a job that is predicted not to fit in a node's memory."""
