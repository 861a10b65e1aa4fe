"""Moves a consumer's pins: the heads are held before they are read, and become its position once it has published."""

from __future__ import annotations

from collections.abc import Iterable
from types import TracebackType

from spark_ice.consumers.pins import Pin
from spark_ice.derived.version import Version
from spark_ice.errors import AuditFailed, DataError


class Holds:
    """Pins each source's head for a block that reads and publishes. Raises Expired if one is gone already.

    Bad rows fail every run, and each run would add a pin. So a block that is refused for them lets go, unless it
    `keeps_stage`, which may yet be published. After any other failure, the publish may have landed.
    """

    def __init__(self, moved: Iterable[tuple[Pin, Version]], *, keeps_stage: bool = False) -> None:
        self._holds = [(pin, source, pin.hold(source.head)) for pin, source in moved]
        self._keeps_stage = keeps_stage

    @property
    def are_pinned(self) -> bool:
        return all(is_held for _, _, is_held in self._holds)

    def settle(self) -> bool:
        """After the publish: record the heads as the position, and drop the older pins. Says whether all hold."""
        held = ((pin, source) for pin, source, is_held in self._holds if is_held)
        settled = [pin.settle(source.head, pin.tags(source.table.state)) for pin, source in held]
        return self.are_pinned and all(settled)

    def __enter__(self) -> Holds:
        return self

    def __exit__(self, kind: type | None, failure: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(failure, DataError | AuditFailed) and not self._keeps_stage:
            for pin, source, _ in self._holds:
                pin.let_go(source.table.state, source.head)
