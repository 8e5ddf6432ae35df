"""Messages of a small JSON header and raw arrays of any size. Nothing here blocks."""

import json
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.world import Requests, complete, message_parts

if TYPE_CHECKING:  # Importing it starts MPI.
    from mpi4py import MPI

TO_SERVER, TO_WORKER, TO_PEER = 10, 20, 30  # Tags of headers; their arrays use the next tag.


@dataclass
class Message:
    sender: int
    verb: str
    fields: dict[str, Any]
    arrays: list[Array]


class Mailbox:
    """For one thread. Messages from one sender are delivered in the order sent."""

    def __init__(self, comm: "MPI.Comm", incoming: int, outgoing: int) -> None:
        from mpi4py import MPI

        self.comm, self.incoming, self.outgoing = comm, incoming, outgoing
        self.sending: deque[tuple[Requests, list[Any]]] = deque()
        self.arriving: list[tuple[Requests, Message]] = []
        self.status, self.anyone = MPI.Status(), MPI.ANY_SOURCE
        self.bytes_sent = 0

    def send(self, rank: int, verb: str, *arrays: Array, **fields: Any) -> None:
        """The arrays must stay unchanged until they are received."""
        header = json.dumps([verb, fields, [(array.dtype.str, array.shape) for array in arrays]]).encode()
        parts = [part for array in arrays for part in message_parts(array)]
        requests = [self.comm.Isend(header, rank, self.outgoing)]
        requests += [self.comm.Isend(part, rank, self.outgoing + 1) for part in parts]
        self.sending.append((requests, [header, parts]))
        if rank != self.comm.rank:
            self.bytes_sent += len(header) + sum(array.nbytes for array in arrays)

    def flushed(self) -> bool:
        while self.sending and complete(self.sending[0][0]):
            self.sending.popleft()
        return not self.sending

    def receive(self) -> Message | None:
        self.flushed()
        while probed := self.comm.Improbe(self.anyone, self.incoming, self.status):
            sender, header = self.status.source, bytearray(self.status.Get_count())
            probed.Recv(header)
            verb, fields, layouts = json.loads(header)
            arrays = [np.empty(shape, dtype) for dtype, shape in layouts]
            requests = [
                self.comm.Irecv(part, sender, self.incoming + 1) for array in arrays for part in message_parts(array)
            ]
            self.arriving.append((requests, Message(sender, verb, fields, arrays)))
        held_up = set()
        for i, (requests, message) in enumerate(self.arriving):
            if message.sender not in held_up and complete(requests):
                return self.arriving.pop(i)[1]
            held_up.add(message.sender)
        return None

    def take_bytes_sent(self) -> int:
        sent, self.bytes_sent = self.bytes_sent, 0
        return sent
