"""Runs work whose order is not known beforehand: a piece that meets one that is not done yet is put off."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from spark_ice.errors import SparkIceError
from spark_ice.names import TableName


class Waiting(Exception):
    """The work needs `name` first. It has written nothing yet."""

    def __init__(self, name: TableName) -> None:
        super().__init__(str(name))
        self.name = name


def in_order(names: Iterable[TableName], work: Callable[[TableName], None], workers: int) -> dict[TableName, TableName]:
    """Returns what can never run, each with what it waits for. Another failure ends all, once the work in hand has."""
    ready, done, put_off = deque(names), set[TableName](), dict[TableName, TableName]()
    running: dict[Future[None], TableName] = {}
    done_before: dict[TableName, frozenset[TableName]] = {}
    with ThreadPoolExecutor(workers, "spark-ice-model") as pool:
        while ready or running:
            while ready and len(running) < workers:
                name = ready.popleft()
                done_before[name] = frozenset(done)
                running[pool.submit(work, name)] = name
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name = running.pop(future)
                try:
                    future.result()
                    done.add(name)
                except Waiting as waiting:
                    if waiting.name in done_before.pop(name):
                        raise SparkIceError(f"{name} still can't read {waiting.name}, which is done.") from None
                    put_off[name] = waiting.name
            for name in [name for name, needed in put_off.items() if needed in done]:
                del put_off[name]
                ready.append(name)
    return put_off


def cycle_through(name: TableName, waits: Mapping[TableName, TableName]) -> list[TableName]:
    """The way from a name back to itself; empty if it only waits for a cycle of others."""
    path = [name]
    while (following := waits[path[-1]]) not in path:
        path.append(following)
    return [*path, name] if following == name else []
