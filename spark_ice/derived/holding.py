"""Moves a consumer's pins: the heads are held before they are read, and become its position once it has published."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from spark_ice.consumers.pins import Pin
from spark_ice.derived.version import Version
from spark_ice.errors import AuditFailed, DataError


class Holds:
    """Pins each source's head, beside the position that stands. Raises Expired if one is gone already."""

    def __init__(self, moved: Iterable[tuple[Pin, Version]]) -> None:
        self._holds = [(pin, source, pin.hold(source.head)) for pin, source in moved]

    @property
    def are_pinned(self) -> bool:
        return all(is_held for _, _, is_held in self._holds)

    def settle(self) -> bool:
        """After the publish: record the heads as the position, and drop the older pins. Says whether all hold."""
        held = ((pin, source) for pin, source, is_held in self._holds if is_held)
        settled = [pin.settle(source.head, pin.tags(source.table.state)) for pin, source in held]
        return self.are_pinned and all(settled)

    @contextmanager
    def letting_go_if_refused(self, *, keeps_stage: bool = False) -> Iterator[None]:
        """Bad rows fail every run, and each would add a pin. After any other failure, the publish may have landed.

        Only for tables that can be rebuilt, since another copy at work on the same head shares the tag.
        """
        try:
            yield
        except (DataError, AuditFailed) as refusal:
            if not (keeps_stage and isinstance(refusal, AuditFailed)):  # a stage that is kept may yet be published
                for pin, source, _ in self._holds:
                    pin.let_go(source.table.state, source.head)
            raise
