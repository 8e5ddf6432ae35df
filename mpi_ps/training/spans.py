"""Where spans end, and what is due there. No MPI here: all ranks have the same numbers, and so decide alike."""

from mpi_ps.engines.contract import Engine
from mpi_ps.training.config import Config
from mpi_ps.training.options import TrainerOptions

SPAN_SECONDS = 0.25  # Short enough that a checkpoint can start before a launcher follows TERM with KILL.
MOST_GROWTH = 8  # Of one span's length over the last one's.
RECORDS = 100  # In a run that does not set run.log_every.


class Spans:
    def __init__(self, engine: Engine, options: TrainerOptions, config: Config) -> None:
        self.total_steps = engine.total_steps
        self.least_length = engine.least_span
        self.stride = engine.stride
        self.stop_at_step = config.run.stop_at_step
        self.log_every = config.run.log_every or max(1, self.total_steps // RECORDS)
        self.evaluation_periods = [evaluation.every for evaluation in options.evaluations.values()]
        self.length = 1  # The steps that are expected to take SPAN_SECONDS.

        # A span ends at each multiple of these.
        self.periods = list(self.evaluation_periods)
        if isinstance(config.checkpoint.every, int):
            self.periods.append(config.checkpoint.every)
        if options.callbacks or options.min_learning_rate:  # Then any record may end the run.
            self.periods.append(self.log_every)

    def starting_at(self, step: int) -> range:
        """The steps of the next span."""
        ends = [step + max(self.length, self.least_length)]
        ends += [_next_multiple(step, period) for period in self.periods]
        if self.stop_at_step and self.stop_at_step > step:
            ends.append(self.stop_at_step)
        return range(step, self._next_pause(min(ends)))

    def adapt(self, span: range, seconds: float) -> None:
        """Sets the length of the next span, given how long this one took on the slowest rank."""
        wanted = int(SPAN_SECONDS * len(span) / seconds)
        self.length = max(1, min(MOST_GROWTH * self.length, wanted))

    def cut_at_records(self, span: range) -> list[range]:
        """A short run has several records of the metrics in one span."""
        stretches = []
        start = span.start
        while start < span.stop:
            next_record = self._next_pause(_next_multiple(start, self.log_every))
            stop = min(span.stop, next_record)
            stretches.append(range(start, stop))
            start = stop
        return stretches

    def is_due(self, steps: range, every: int) -> bool:
        """Whether these steps reach a multiple of `every`, or the end of the run."""
        return steps.stop >= _next_multiple(steps.start, every) or steps.stop == self.total_steps

    def ends_with_record(self, steps: range) -> bool:
        return any(self.is_due(steps, every) for every in [self.log_every, *self.evaluation_periods])

    def reaches_stop(self, span: range) -> bool:
        return self.stop_at_step is not None and span.start < self.stop_at_step <= span.stop

    def _next_pause(self, step: int) -> int:
        """The first step from this one on at which the engine can pause."""
        return min(self.total_steps, _next_multiple(step - 1, self.stride))


def _next_multiple(step: int, period: int) -> int:
    """The first one above the step."""
    return (step // period + 1) * period
