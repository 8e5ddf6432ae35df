"""Plans how the blocks of one round reach the ranks of a later one. No MPI here.

A seat is a rank's place for one travelling block in a round. With n seats for each rank, rank r has the seats from
r * n on. The plans are made in seats, because a move takes blocks between the same seats in every round.
"""

from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.engines.embedding.rounds import Layout


@dataclass
class BlockSwap:
    """A block leaves the node, and another arrives in its memory."""

    seat: int  # Which of this rank's blocks leaves.
    destination: int
    origin: int
    origin_seat: int  # Which of that rank's blocks arrives.


@dataclass
class Handover:
    """What one rank does with its blocks. The seats count from this rank's first."""

    staying: list[int]  # The seats whose blocks stay on the node.
    swaps: list[BlockSwap]


def plan_handover(layout: Layout, nodes: Array, rank: int, round_: int, later: int) -> Handover:
    """`nodes` names the node of every rank, and `later` is a round that uses the same blocks as `round_`."""
    seats_later = next_seats(layout, round_, later)
    seats_per_rank = len(seats_later) // layout.ranks
    node_of_seat = nodes.repeat(seats_per_rank)
    moves = pair_moves(node_of_seat, node_of_seat[seats_later])
    replaced_by = {arriving: leaving for leaving, arriving in moves}

    swaps = []
    for leaving, arriving in moves:
        sender, seat = divmod(leaving, seats_per_rank)
        if sender == rank:
            # A block is sent to the rank whose block it replaces. That need not be the rank that trains it next.
            destination = replaced_by[leaving] // seats_per_rank
            origin, origin_seat = divmod(arriving, seats_per_rank)
            swaps.append(BlockSwap(seat, destination, origin, origin_seat))
    leaving_seats = {swap.seat for swap in swaps}
    staying = [seat for seat in range(seats_per_rank) if seat not in leaving_seats]
    return Handover(staying, swaps)


def next_seats(layout: Layout, round_: int, later: int) -> Array:
    """For each seat of a round, the seat that its block has in a later round that uses the same blocks."""
    blocks_now = layout.blocks_by_rank(round_).ravel()
    blocks_later = layout.blocks_by_rank(later).ravel()
    later_seat_of_block = np.empty(layout.target_blocks, np.int64)
    later_seat_of_block[blocks_later] = np.arange(len(blocks_later))
    return later_seat_of_block[blocks_now]


def pair_moves(node_before: Array, node_after: Array) -> list[tuple[int, int]]:
    """Pairs each block that leaves its node with the block that arrives there in its place.

    The moves are split into cycles, in which every node sends one block and gets one. All ranks list the cycles in
    one order, so swapping the blocks one after another in place cannot deadlock.
    """
    leaving: dict[int, list[int]] = {}  # By node, the blocks that no path has taken yet.
    for block in np.flatnonzero(node_before != node_after).tolist():
        leaving.setdefault(int(node_before[block]), []).append(block)

    moves = []
    for first_node in sorted(leaving):
        # Follow blocks from node to node. When the path comes to a node a second time, its end is a cycle.
        node = first_node
        path: list[int] = []
        place_in_path = {node: 0}  # By node, where the block that leaves it is.
        while leaving[node]:
            path.append(leaving[node].pop())
            node = int(node_after[path[-1]])
            if node in place_in_path:
                cycle = path[place_in_path[node] :]
                del path[place_in_path[node] :]
                for i, block in enumerate(cycle):
                    del place_in_path[int(node_before[block])]
                    moves.append((block, cycle[i - 1]))
            place_in_path[node] = len(path)
    return moves
