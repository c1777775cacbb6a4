"""Sharing an endpoint's free slots among the lanes that have work."""

from collections.abc import Mapping


def share_out(
    slots: int, priorities: Mapping[int, int], running: Mapping[int, int]
) -> dict[int, int]:
    """How many jobs to claim from each lane, given each lane's priority and its running jobs.

    The highest priority takes all. Among equals, the lanes with the fewest jobs running come
    first, and then the order of `priorities`, so a huge batch cannot starve a small one.
    """
    top = max(priorities.values())
    lanes = [lane for lane, priority in priorities.items() if priority == top]
    lanes = sorted(lanes, key=lambda lane: running.get(lane, 0))[:slots]
    each, spare = divmod(slots, len(lanes))
    return {lane: each + (place < spare) for place, lane in enumerate(lanes)}
