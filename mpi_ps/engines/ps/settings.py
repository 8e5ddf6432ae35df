"""The `cluster` section of jobs on the parameter server."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from mpi_ps.base.settings import Count, Duration, Whole
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.errors import suggestion

CONSISTENCIES = ("sync", "soft-sync", "ssp", "async", "delayed", "averaging", "local")


def _rule_name(name: str) -> str:
    if name not in CONSISTENCIES and ":" not in name:
        raise ValueError(f'should be a built-in rule or "module:Class"; {suggestion(name, CONSISTENCIES)}')
    return name


class ServerSettings(ClusterSettings):
    topology: Literal["sandblaster", "allreduce", "downpour", "hogwild"] | None = None
    """A preset for the keys that are left unset. Unset, `servers` and `consistency` decide."""
    consistency: Annotated[str, AfterValidator(_rule_name)] | None = None
    """`sync`, `soft-sync`, `ssp`, `async`, `delayed`, `averaging`, `local` or `"module:Class"`. Unset, `sync`; but
    `async` for `downpour` and `hogwild`, and `local` for a built-in dense or language model on several nodes."""
    worker_groups: Count | None = None
    """Groups whose workers split one batch. Unset, one for `sync`, else one for each worker."""
    server_groups: Count = 1
    """Replicas of the model, each with an equal share of the servers. `hogwild` has one for each node."""
    staleness: Whole = 3
    """For `ssp`: how many steps a group may be ahead of the slowest."""
    quorum: Count = 2
    """For `soft-sync`: the gradients that make one update."""
    interval: Duration = "0.01s"
    """For `delayed`: the time between updates."""
    sync_every: Count = 8
    """Steps between averages (`averaging`), or updates between the syncs of replicas."""
    local_steps: Count | None = None
    """For `local`: the steps that each node takes between two merges. Unset, 8 to 32, by the length of the run."""
    wire: Literal["float32", "bfloat16"] = "float32"
    """How gradients are sent to servers. Shared memory always holds float32."""
    update_log: Literal["none", "memory", "disk"] = "none"
    """Keeps the recent updates in memory, or all since the oldest checkpoint on disk, for `mpi-ps replay`."""

    @property
    def rule(self) -> str:
        return self.consistency or ("async" if self.topology in ("downpour", "hogwild") else "sync")

    @property
    def asks_for_servers(self) -> bool:
        """Whether any key is set that replicas with local steps could not heed."""
        has_roles = self.servers or self.topology or self.worker_groups or self.server_groups > 1
        return bool(has_roles or self.update_log != "none" or self.wire != "float32")
