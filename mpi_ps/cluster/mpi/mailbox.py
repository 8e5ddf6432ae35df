"""Messages of a small binary header and raw arrays of any size. Nothing here blocks."""

import pickle
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.world import Requests, complete, message_parts

if TYPE_CHECKING:  # Importing it starts MPI.
    from mpi4py import MPI

# The tags of headers. A header's arrays use the next tag.
TO_SERVER = 10
TO_WORKER = 20
TO_PEER = 30


@dataclass
class Message:
    sender: int
    verb: str
    fields: dict[str, Any]
    arrays: list[Array]


class Mailbox:
    """For one thread at a time. Messages from one sender are delivered in the order sent."""

    def __init__(self, comm: "MPI.Comm", incoming_tag: int, outgoing_tag: int) -> None:
        from mpi4py import MPI

        self.comm = comm
        self.incoming_tag = incoming_tag
        self.outgoing_tag = outgoing_tag
        # Each send keeps its buffers alive until its requests complete.
        self.sending: deque[tuple[Requests, list[Any]]] = deque()
        # Messages whose headers have come, in that order. Their arrays may be on the way.
        self.arriving: list[tuple[Requests, Message]] = []
        self.status = MPI.Status()
        self.any_source = MPI.ANY_SOURCE
        self.bytes_sent = 0

    def send(self, rank: int, verb: str, *arrays: Array, **fields: Any) -> None:
        """The arrays must stay unchanged until they are received."""
        layouts = [(array.dtype.str, array.shape) for array in arrays]
        header = pickle.dumps((verb, fields, layouts), pickle.HIGHEST_PROTOCOL)
        parts = [part for array in arrays for part in message_parts(array)]
        requests = [self.comm.Isend(header, rank, self.outgoing_tag)]
        for part in parts:
            requests.append(self.comm.Isend(part, rank, self.outgoing_tag + 1))
        self.sending.append((requests, [header, parts]))
        if rank != self.comm.rank:
            self.bytes_sent += len(header) + sum(array.nbytes for array in arrays)

    def flushed(self) -> bool:
        """Lets go of the sends that have completed. Returns whether all have."""
        while self.sending:
            requests, _ = self.sending[0]
            if not complete(requests):
                return False
            self.sending.popleft()
        return True

    def receive(self) -> Message | None:
        """The next message that has arrived whole, if there is one."""
        if self.sending:
            self.flushed()
        while probed := self.comm.Improbe(self.any_source, self.incoming_tag, self.status):
            self._start_receiving(probed)
        unfinished_senders = set()  # Their later messages must wait, to keep the order.
        for index, (requests, message) in enumerate(self.arriving):
            if message.sender not in unfinished_senders and complete(requests):
                del self.arriving[index]
                return message
            unfinished_senders.add(message.sender)
        return None

    def _start_receiving(self, probed: "MPI.Message") -> None:
        """Reads the header that was just probed, and starts to receive its arrays."""
        sender = self.status.source
        header = bytearray(self.status.Get_count())
        probed.Recv(header)
        verb, fields, layouts = pickle.loads(header)
        arrays = [np.empty(shape, dtype) for dtype, shape in layouts]
        requests = []
        for array in arrays:
            for part in message_parts(array):
                requests.append(self.comm.Irecv(part, sender, self.incoming_tag + 1))
        self.arriving.append((requests, Message(sender, verb, fields, arrays)))

    def take_bytes_sent(self) -> int:
        """The bytes sent to other ranks since the last call."""
        sent = self.bytes_sent
        self.bytes_sent = 0
        return sent
