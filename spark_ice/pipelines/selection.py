"""Chooses models and sources: `gold.sales`, `gold.*`, `+gold.sales` with all upstream, `raw.orders+` with all below."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from spark_ice.common.graphs import downstream, upstream
from spark_ice.errors import UsageError
from spark_ice.names import TableName, split, suggestion

Reads = Mapping[TableName, Collection[TableName]]


def selected(selectors: Sequence[str], names: Collection[TableName], reads: Callable[[], Reads]) -> set[TableName]:
    """`reads` is only called if a selector needs the graph."""
    matched = {text: _matching(text.strip().strip("+"), names) for text in selectors}
    graph = reads() if any("+" in (text.strip()[0], text.strip()[-1]) for text in selectors) else {}
    chosen: set[TableName] = set()
    for text, found in matched.items():
        chosen |= upstream(graph, found) if text.strip().startswith("+") else found
        chosen |= downstream(graph, found) if text.strip().endswith("+") else found
    return chosen


def _matching(text: str, names: Collection[TableName]) -> set[TableName]:
    pattern = [part.replace("[", "[[]") for part in split(text.lower())]
    tails = {name: [part.lower() for part in name.parts[-len(pattern) :]] for name in names}
    found = {name for name, tail in tails.items() if len(tail) == len(pattern) and all(map(fnmatchcase, tail, pattern))}
    if not found:
        known = sorted(str(name).partition(".")[2] for name in names)
        raise UsageError(f"{text!r} selects no model or source. {suggestion(text, known)}")
    return found
