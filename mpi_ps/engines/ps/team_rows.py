"""Brings a team's rows of one sparse table to the members that talk to their servers, and the values back.

Member m of n talks to the servers m, m + n, m + 2n and so on, which are its lanes. So a row that many members need
crosses the network once.
"""

from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.posts import NodePost, as_words
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.routing import Route, Router

WORDS_PER_ROW = 2  # Of a row's number.


@dataclass
class Asked:
    to_members: Route | None  # None in a team of one.
    rows_by_member: Array | None  # How many each member gave to this one.
    to_servers: Route  # Its destinations are this member's lanes.


class TeamRows:
    """Every method is collective over the team."""

    def __init__(self, post: NodePost, slices: Slices, name: str, owners: Array, lanes: int) -> None:
        """`owners` has the server of each of the model's slices."""
        members = post.team.size
        numbers = slices.of[name]
        servers = owners[numbers.start : numbers.stop]
        self.post = post
        self.width = slices.params[name].width
        self.to_members = Router(slices.rows_per_slice[name], servers % members, members)
        self.to_servers = Router(slices.rows_per_slice[name], servers // members, lanes)

    def _swap_values(self, values: Array, counts: Array) -> Array:
        self.post.send(as_words(values), counts * self.width)
        words, _ = self.post.receive()
        return words.view(np.float32).reshape(-1, self.width)

    def ask(self, rows: Array) -> Asked:
        if self.post.team.size == 1:
            return Asked(None, None, self.to_servers.route(rows))
        to_members = self.to_members.route(rows)
        self.post.send(as_words(to_members.rows), to_members.counts * WORDS_PER_ROW)
        words, lengths = self.post.receive()
        return Asked(to_members, lengths // WORDS_PER_ROW, self.to_servers.route(words.view(np.int64)))

    def hand_out(self, asked: Asked, values: Array) -> Array:
        """From the values that this member's servers gave, those of the rows that it asked for."""
        values = asked.to_servers.as_asked(values)
        if asked.to_members is None or asked.rows_by_member is None:
            return values
        return asked.to_members.as_asked(self._swap_values(values, asked.rows_by_member))

    def add_up(self, asked: Asked, gradient: Array) -> Array:
        """From the gradient of the rows that this member asked for, the team's for its servers' distinct rows."""
        if asked.to_members:
            gradient = self._swap_values(asked.to_members.summed(gradient), asked.to_members.counts)
        return asked.to_servers.summed(gradient)
