"""How graphs, pairs and triples are read."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from mpi_ps.base.settings import Count, Formerly, NonNegative, Share
from mpi_ps.data.attributes.settings import ATTRIBUTE_KEYS, AttributeKeys
from mpi_ps.data.files.times import NO_TIME, TimedSettings

SIDES = "user:", "item:"  # Put before the ids of a graph whose two sides have some in common.
NO_SPLIT = "none"


class LinkSettings(TimedSettings):
    """What graphs, pairs and triples share."""

    path: str | list[str]
    columns: Annotated[list[Count | str], Field(max_length=3)] = []
    holdout: Share = 0.0
    """The share of the data that is kept out of training, to validate on where `data.valid` is unset."""
    holdout_keeps_ids: Annotated[bool, Formerly(False)] = True
    """An id whose rows would all be held out keeps them. With false, it may get a vector that was never trained."""
    history: Annotated[bool, Formerly(False)] = True
    """Whether a run that starts from another by `model.init_from` also takes over what that one was trained on."""
    valid: str | list[str] | None = None
    """Files like those of `data.path`, to validate on. The best model by validation is kept."""
    test: str | list[str] | None = None
    """Such files to score at the end, and for `mpi-ps eval`."""

    @property
    def needs_times(self) -> bool:
        return bool(self.split_at or (self.holdout and self.time != NO_TIME))

    @property
    def keeps_times(self) -> bool:
        """Whether each row's time is needed after it is read."""
        return bool(self.holdout)

    def for_other_files(self) -> Self:
        """No row of theirs is held out."""
        return super().for_other_files().model_copy(update={"holdout": 0})

    @property
    def time_decides(self) -> bool:
        return self.needs_times

    def deciding(self, *others: str) -> dict[str, Any]:
        """In the order of the first release, by which its runs find their data."""
        values = super().deciding("valid", "test", "history", "holdout_keeps_ids", *ATTRIBUTE_KEYS, *others)
        last: dict[str, Any] = {key: values.pop(key) for key in ("columns", "holdout") if key in values}
        if last.get("holdout") and self.holdout_keeps_ids:
            last["holdout_keeps_ids"] = True
        return values | last


class TripleSettings(LinkSettings):
    path: str | list[str]
    """Rows of a head, a relation and a tail: files, globs or folders of parts; or a folder from `mpi-ps prepare`."""
    columns: Annotated[list[Count | str], Field(max_length=3)] = []
    """The head, relation and tail columns, by name or counted from 1."""


class EdgeSettings(LinkSettings):
    format: Literal["auto", "edges", "adjacency", "grid", "matrix-market"] = "auto"
    """`auto` takes `.adjlist` and `.adj` as adjacency lists, and knows Matrix Market by its first line. A `grid` has a
    row for each source, a named column for each target, and weights in its cells."""


class PairSettings(EdgeSettings):
    path: str | list[str]
    """Rows of a user, an item and an optional count or rating, in any form that a graph may have; or a folder from
    `mpi-ps prepare`."""
    columns: Annotated[list[Count | str], Field(max_length=3)] = []
    """The user, item and (optionally) value columns, by name or counted from 1."""
    weighted: bool | None = None
    """Unset, values are used where the file has them. With false, every row is a liking."""
    values: Annotated[Literal["auto", "counts", "ratings", "weights"], Formerly("weights")] = "auto"
    """With `counts`, all pairs above 0 are liked alike. Low `ratings`, such as labels of 0, are seen and not liked.
    `auto` tells the two apart by the column's name and its values. With `weights`, pairs are drawn in proportion."""
    liked_above: NonNegative | None = None
    """The values are ratings, and those above this are liked. Unset, half of the top of their scale."""

    @model_validator(mode="after")
    def _require_ratings(self) -> Self:
        if self.liked_above is not None and self.values in ("counts", "weights"):
            raise ValueError(f'data.liked_above is for ratings, but data.values is "{self.values}"; unset one')
        return self

    def deciding(self, *others: str) -> dict[str, Any]:
        """The keys that earlier releases lacked count only where they depart from those."""
        left_out = list(others)
        if self.values == "weights":
            left_out.append("values")
        if self.liked_above is None:
            left_out.append("liked_above")
        return super().deciding(*left_out)

    def like(self, facts: Mapping[str, Any]) -> Self:
        """Where these leave it open, they read values as they were read in the data that has these facts."""
        if "values" not in facts or self.liked_above is not None or self.values not in ("auto", facts["values"]):
            return self
        return self.model_copy(update={"values": facts["values"], "liked_above": facts["liked_above"]})

    def as_graph(self) -> "GraphSettings":
        return self._as(GraphSettings if self.values == "weights" else RatedSettings)

    def _as(self, schema: type["GraphSettings"]) -> "GraphSettings":
        given = self.model_dump(include=set(schema.model_fields), exclude_unset=True)
        return schema(**given, bipartite=True, directed=True)


class DescribedItems(AttributeKeys, PairSettings):
    items: str | list[str] | None = None
    """A table with an item's id and its attributes on each row. It may have items that nobody has touched."""


class DescribedPairs(DescribedItems):
    users: str | list[str] | None = None
    """A table with a user's id and attributes on each row. It may have users who have touched nothing."""


class SequenceSettings(DescribedItems):
    path: str | list[str]
    """Rows of a user, an item and a time; or a user and its items in order on each line. Without times, the order is
    that of the file."""
    leave_one_out: bool = False
    """Keeps each user's last item to test on, and the one before it to validate on."""

    @model_validator(mode="after")
    def _require_order(self) -> Self:
        if self.holdout:
            raise ValueError("data.holdout would tear holes in the order; use data.leave_one_out or data.split_at")
        if self.values == "weights":
            raise ValueError('each row is one event, which has no weight; set data.values = "counts"')
        if self.leave_one_out and self.valid:
            raise ValueError("data.leave_one_out and data.valid both give validation data; unset one")
        return self

    @property
    def time_decides(self) -> bool:
        return True

    def as_graph(self) -> "GraphSettings":
        return self._as(OrderedSettings)


class GraphSettings(EdgeSettings):
    path: str | list[str]
    """An edge list, adjacency list or Matrix Market file: files, globs or folders of parts; or a folder from
    `mpi-ps prepare`."""
    directed: bool = False
    """Whether an edge runs from source to target only."""
    bipartite: bool | None = None
    """Whether sources and targets are two sets of nodes, so that user 1 is not item 1. Unset, the header or a
    KONECT comment decides."""
    weighted: bool | None = None
    """Unset, weights are used where the file has them."""
    columns: Annotated[list[Count | str], Field(max_length=3)] = []
    """The source, target and (optionally) weight columns, by name or counted from 1."""
    holdout: Share = 0.0
    """The share of edges kept out of training, for `mpi-ps eval` to score link prediction on. With `train.patience`
    or `train.validate_every` and no `data.valid`, half of them are for validation."""


class RatedSettings(GraphSettings):
    """For pairs that are read as a graph: a column of ratings or labels is taken as the weight."""


class OrderedSettings(RatedSettings):
    """For pairs whose order counts."""

    @property
    def needs_times(self) -> bool:
        return self.time != NO_TIME

    @property
    def keeps_times(self) -> bool:
        return True


class DescribedGraph(AttributeKeys, GraphSettings):
    nodes: str | list[str] | None = None
    """A table with a node's id and its features on each row. It may have nodes without an edge."""


class ScoringSettings(AttributeKeys, GraphSettings):
    """For the files that embeddings are scored on."""

    label: Count | str | None = None
    split: Count | str | None = None
