"""When gradients are applied and when workers may go on. No MPI here."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from mpi_ps.base.plugins import load_class
from mpi_ps.base.settings import seconds
from mpi_ps.engines.ps.settings import ServerSettings


class Consistency:
    """Subclass it, and name it as `cluster.consistency = "module:Class"`. As it stands it is `async`."""

    def ready(self, waiting: int, groups: int, seconds: float) -> bool:
        """Whether to apply the mean of the waiting gradients, given the number of groups and the oldest's wait."""
        return True

    def weight(self, staleness: int) -> float:
        """Scales a gradient computed from weights that have had this many updates since."""
        return 1.0

    def may_start(self, lead: int) -> bool:
        """Whether a group this many steps ahead of the slowest may start another."""
        return True


@dataclass
class BuiltIn(Consistency):
    quorum: int = 1
    bound: float = float("inf")
    interval: float = 0.0
    discounted: bool = False

    def ready(self, waiting: int, groups: int, seconds: float) -> bool:
        return waiting >= min(self.quorum, groups) and seconds >= self.interval

    def weight(self, staleness: int) -> float:
        return 1 / max(1, staleness) if self.discounted else 1.0

    def may_start(self, lead: int) -> bool:
        return lead <= self.bound


def consistency_for(settings: ServerSettings) -> Consistency:
    """`sync` is one group, whose gradient is applied as soon as all of its teams have pushed."""
    if ":" in settings.rule:
        return load_class(settings.rule, Consistency, "cluster.consistency")()
    return {
        "soft-sync": BuiltIn(quorum=settings.quorum, discounted=True),
        "ssp": BuiltIn(bound=settings.staleness),
        "delayed": BuiltIn(interval=seconds(settings.interval)),
    }.get(settings.rule, BuiltIn())


@dataclass
class Push:
    """One team's summed gradient for some slices."""

    sender: int
    group: int
    step: int
    count: int
    rate: float
    version: int  # Of the weights that it was computed from.
    gradient: Any
    weight: float = 1.0
    skipped: Collection[str] = ()  # The optional parameters for which the team has no gradient.


class Updater:
    """Buffers pushes by (slices, group) until a group's are complete, then by slices until the rule applies them."""

    def __init__(
        self,
        rule: Consistency,
        teams: list[int],
        versions: dict[Hashable, int],
        apply: Callable[[Any, list[Push], int], None],
    ) -> None:
        self.rule, self.teams, self.versions, self.apply = rule, teams, versions, apply
        self.partial: dict[tuple[Hashable, int], list[Push]] = defaultdict(list)
        self.waiting: dict[Hashable, tuple[float, list[list[Push]]]] = {}
        self.staleness: Counter[int] = Counter()

    def push(self, key: Hashable, push: Push) -> list[int]:
        """Returns the senders that can be answered now."""
        self.partial[key, push.group].append(push)
        if len(self.partial[key, push.group]) < self.teams[push.group]:
            return []
        # Summed in the senders' order, whatever the order of arrival.
        whole = sorted(self.partial.pop((key, push.group)), key=lambda push: push.sender)
        self.waiting.setdefault(key, (time.monotonic(), []))[1].append(whole)
        self.poll()
        return [push.sender for push in whole]

    def poll(self, flush: bool = False) -> None:
        for key, (since, groups) in list(self.waiting.items()):
            if flush or self.rule.ready(len(groups), len(self.teams), time.monotonic() - since):
                del self.waiting[key]
                for pushes in groups:
                    age = self.versions[key] - pushes[0].version
                    self.staleness[age] += 1
                    for push in pushes:
                        push.weight = self.rule.weight(age)
                self.versions[key] += 1
                self.apply(key, [push for pushes in groups for push in pushes], self.versions[key])


class Tickets:
    """Hands out steps to whichever group asks, so that a slow one takes fewer."""

    def __init__(self, rule: Consistency, groups: int, steps: range) -> None:
        self.rule, self.steps = rule, steps
        self.started = [0] * groups  # The steps that each group has been given.
        self.finished = Counter({0: groups})  # By a number of steps, how many groups have finished just so many.
        self.asking: dict[int, list[int]] = defaultdict(list)  # By the steps that they have finished.

    def ask(self, group: int) -> Iterator[tuple[int, int | None]]:
        """Yields (group, step or None) for each group that may now go on, the slowest first."""
        count = self.started[group]
        if count:  # To ask is to say that the last step is finished.
            self.finished -= Counter([count - 1])
            self.finished[count] += 1
        self.asking[count].append(group)
        slowest = min(self.finished)
        for count in sorted(self.asking):
            lead = count - slowest
            if self.steps and lead and not self.rule.may_start(lead):
                continue
            for other in self.asking.pop(count):
                step = self.steps[0] if self.steps else None
                self.steps = self.steps[1:]
                self.started[other] += 1
                yield other, step
