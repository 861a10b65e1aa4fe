"""Walks a graph that maps each node to those that it reads. It may have cycles."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def upstream(reads: Mapping[Node, Collection[Node]], start: Iterable[Node]) -> set[Node]:
    """These nodes, and all that they read."""
    found, waiting = set[Node](), list(start)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += reads.get(node, ())
    return found


def downstream(reads: Mapping[Node, Collection[Node]], start: Iterable[Node]) -> set[Node]:
    """These nodes, and all that read them."""
    return upstream(readers(reads), start)


def readers(reads: Mapping[Node, Collection[Node]]) -> dict[Node, list[Node]]:
    found = defaultdict(list)
    for node, sources in reads.items():
        for source in sources:
            found[source].append(node)
    return dict(found)


def depths(reads: Mapping[Node, Collection[Node]]) -> dict[Node, int]:
    """The longest way from each node to one that reads nothing. One edge of each cycle is left out."""
    left = {node: list(sources) for node, sources in reads.items()}
    while True:
        try:
            order = list(TopologicalSorter(left).static_order())
            break
        except CycleError as cycle:
            left[cycle.args[1][1]].remove(cycle.args[1][0])
    found: dict[Node, int] = {}
    for node in order:
        found[node] = max((found[source] + 1 for source in left.get(node, ())), default=0)
    return found
