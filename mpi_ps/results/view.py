"""What the user asks of an embedding's lists: new ids, baskets and filters."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from mpi_ps.errors import ConfigError


@dataclass
class View:
    """The options that several commands share, by their names there."""

    new_items: Path | None = None
    new_users: Path | None = None
    new_nodes: Path | None = None
    new_edges: Path | None = None
    baskets: Path | None = None
    allow_list: Path | None = None
    deny_list: Path | None = None
    where: list[str] = field(default_factory=list)
    attributes: Path | None = None
    seen: bool = False
    typed: bool = False
    overrides: list[str] = field(default_factory=list)  # For reading those files.

    @classmethod
    def asked_by(cls, arguments: Any) -> "View":
        given = {name: value for name, value in vars(arguments).items() if name in cls.__dataclass_fields__}
        return cls(**given, overrides=getattr(arguments, "set", []))

    @property
    def options(self) -> list[str]:
        """Those that are set, as a user writes them."""
        names = [item.name for item in fields(self) if item.name != "overrides" and getattr(self, item.name)]
        return ["--" + name.replace("_", "-") for name in names]

    def refuse(self, run: Path) -> None:
        if self.options:
            raise ConfigError(f"{self.options[0]} is for embeddings, and {run} is another kind of run; leave it out")

    def of(self, model: Any, table: str | None = None) -> Any:
        """An embedding as these options make it, or one of its tables."""
        new = {"items": self.new_items, "users": self.new_users, "nodes": self.new_nodes, "edges": self.new_edges}
        if any(new.values()):
            if not hasattr(model, "extended"):
                raise ConfigError(f"{self.options[0]} needs a run on pairs or on a graph; leave it out")
            model = model.extended(**new, overrides=self.overrides)
        if self.baskets:
            if not hasattr(model, "for_baskets"):
                raise ConfigError("--baskets needs a run on users and items; leave it out")
            model = model.for_baskets(self.baskets, self.overrides)
        model = model.table(table)
        if not any([self.allow_list, self.deny_list, self.where, self.attributes, self.seen, self.typed]):
            return model
        return model.filtered(
            allow=self.allow_list,
            deny=self.deny_list,
            where=self.where,
            attributes=self.attributes,
            seen=self.seen,
            typed=self.typed,
            overrides=self.overrides,
        )
