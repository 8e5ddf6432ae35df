"""What limits the number of passes. More passes mix the blocks better, but each moves the table through every rank."""

from mpi_ps.engines.embedding.rounds import Layout, Ring

MIN_PASSES = 20
MIN_LONG_PASSES = 10  # Where passes have to be long.
CELL_SAMPLES = 512  # In a pass. Fewer take less time than the call that trains them.

# The samples that a rank should train in a pass, for each row of the table.
SAMPLES_PER_ROW = 16
SAMPLES_PER_ROW_SENT = 96  # Training so many takes longer than sending the row at 1 Gbit/s.
LARGE_TABLE_ROWS = 1 << 14


def _sends_large_table(layout: Layout, rows: int) -> bool:
    """Only the ring trains while blocks travel, so only there can a longer pass hide their transfer."""
    return layout.spans_nodes and isinstance(layout, Ring) and rows >= LARGE_TABLE_ROWS


def fewest_passes(layout: Layout, rows: int) -> int:
    return MIN_LONG_PASSES if _sends_large_table(layout, rows) else MIN_PASSES


def samples_per_row(layout: Layout, rows: int) -> int:
    return SAMPLES_PER_ROW_SENT if _sends_large_table(layout, rows) else SAMPLES_PER_ROW
