"""The batch of a run that sets none. It follows the data and the model, so a resume on other ranks stays valid."""

from dataclasses import dataclass

ENTRIES_IN_BATCH = 1 << 21  # The most, on average, so that a batch's rows fit the sparse kernel.


@dataclass(frozen=True)
class BatchRule:
    """The batch is `least` times a power of two."""

    least: int
    most: int
    steps_in_epoch: int  # It grows only for data that would have more.
    # With a root, four times the data has twice the batch and twice the steps. A network needs that many.
    grows_as_root: bool = False

    def batch_for(self, epoch_size: int, entries_per_example: float = 1) -> int:
        most = min(self.most, ENTRIES_IN_BATCH / entries_per_example)
        batch = self.least
        wanted_steps = self.steps_in_epoch
        while 2 * batch <= most:
            if self.grows_as_root:
                wanted_steps *= 2
            if epoch_size < 2 * batch * wanted_steps:
                break
            batch *= 2
        return batch


FIXED = BatchRule(128, 128, 1)  # Only its author knows what suits a user's model.
LINEAR = BatchRule(256, 1 << 16, 200)
FACTORS = BatchRule(512, 1 << 16, 800)
FIELDS = BatchRule(256, 1 << 16, 800)
HISTORIES = BatchRule(256, 1 << 16, 100)
TEXTS = BatchRule(256, 1 << 14, 200)
NETWORK = BatchRule(128, 4096, 1000, grows_as_root=True)
IMAGES = BatchRule(64, 4096, 1000, grows_as_root=True)
ENCODER = BatchRule(100, 3200, 1000, grows_as_root=True)
WORDS = BatchRule(1024, 1 << 14, 1000, grows_as_root=True)
SENTENCES = BatchRule(64, 1024, 1000, grows_as_root=True)
