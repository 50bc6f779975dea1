"""Whether what the soak's processes held at rest stayed flat."""

from dataclasses import dataclass
from statistics import median_low

from soak_fleet import Holdings

MIB = 1 << 20
# An allocator keeps the most that it was ever asked for, so memory creeps to a ceiling.
MEMORY_SLACK_BYTES = 2 * MIB
MEMORY_SLACK_SHARE = 0.05
# Connections that the last clients have closed, but the server has yet to.
DESCRIPTOR_SLACK = 2
# So that each quarter has two.
FEWEST_READINGS = 8


@dataclass
class Reading:
    seconds: float
    requests: int
    held: dict[str, Holdings]


def flatness(readings: list[Reading]) -> tuple[str, list[str]]:
    """A table, and what is wrong. It compares the run's second quarter with its last."""
    if len(readings) < FEWEST_READINGS:
        return "", [f"{len(readings)} readings are too few to tell: run it for longer"]
    quarter = len(readings) // 4
    periods = readings[quarter : 2 * quarter], readings[-quarter:]
    lines = [
        "| Process | Restarts | Memory, MiB | Descriptors | Threads |",
        "|---|--:|--:|--:|--:|",
    ]
    wrong = []
    for name in readings[0].held:
        memory, descriptors, threads = (
            [median_low(getattr(it.held[name], what) for it in period) for period in periods]
            for what in ("memory_bytes", "descriptors", "threads")
        )
        restarts = len({it.held[name].pid for it in readings}) - 1
        lines.append(
            f"| {name} | {restarts} | {memory[0] / MIB:.1f} → {memory[1] / MIB:.1f} "
            f"| {descriptors[0]} → {descriptors[1]} | {threads[0]} → {threads[1]} |"
        )
        if memory[1] - memory[0] > max(MEMORY_SLACK_BYTES, MEMORY_SLACK_SHARE * memory[0]):
            wrong.append(f"the memory of {name} grew by {(memory[1] - memory[0]) / MIB:.1f} MiB")
        if descriptors[1] - descriptors[0] > DESCRIPTOR_SLACK:
            wrong.append(f"{name} has {descriptors[1] - descriptors[0]} more descriptors")
    return "\n".join(lines), wrong
