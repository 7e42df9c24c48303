"""Costs, and how they compare with their targets."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float = 0
    mib: float = 0


def timed(work: Callable[[], object]) -> Cost:
    start = time.perf_counter()
    work()
    return Cost(time.perf_counter() - start)


def summarise(what: str, costs: Sequence[Cost]) -> Cost:
    """The median times, and the highest peak of memory."""
    seconds = [cost.seconds for cost in costs]
    usual = Cost(
        statistics.median(seconds),
        statistics.median(cost.cpu_seconds for cost in costs),
        max(cost.mib for cost in costs),
    )
    own = f", {usual.cpu_seconds:.2f} s of CPU, {usual.mib:.0f} MiB" if usual.mib else ""
    spread = f"{min(seconds):.3f} to {max(seconds):.3f} in {len(costs)}"
    print(f"        {what}: {usual.seconds:.3f} s ({spread}){own}", flush=True)
    return usual


class Results:
    def __init__(self) -> None:
        self.met = 0
        self.missed = 0

    def at_least(self, what: str, value: float, target: float) -> None:
        self._judge(value >= target, f"{what}: {value:.4g} (at least {target:g})")

    def at_most(self, what: str, value: float, target: float) -> None:
        self._judge(value <= target, f"{what}: {value:.4g} (at most {target:g})")

    def scales(self, what: str, small: Cost, large: Cost) -> None:
        self.at_most(f"{what}, time over that of a tenth", large.seconds / small.seconds, 12)
        self.at_most(f"{what}, memory over that of a tenth", large.mib / small.mib, 12)

    def scales_in_cpu(self, what: str, small: Cost, large: Cost) -> None:
        self.at_most(f"{what}, CPU over that of a tenth", large.cpu_seconds / small.cpu_seconds, 12)
        self.at_most(f"{what}, memory over that of a tenth", large.mib / small.mib, 12)

    def _judge(self, is_met: bool, text: str) -> None:
        self.met += is_met
        self.missed += not is_met
        print(f"{'met   ' if is_met else 'MISSED'}  {text}", flush=True)
