"""The table as it would be after the steps planned so far. Planned files lie in a temporary folder."""

from __future__ import annotations

import contextlib
import json
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spark_ice.metadata import limits
from spark_ice.metadata.document import read_document
from spark_ice.metadata.faults import Missing
from spark_ice.metadata.locations import absolute, base_name, below, canonical, parent
from spark_ice.metadata.storage import Listed, Storage
from spark_ice.names import kept_file_name
from spark_ice.repairing.plan import FileWrite, Plan
from spark_ice.repairing.results import Action
from spark_ice.verify.attempt import Attempt, Request
from spark_ice.verify.scan.subject import Access


@dataclass(frozen=True)
class Wishes:
    """See `RepairOptions`. `retells` gives main a new snapshot though it is sound, so that its consumers rebuild."""

    depth: str = "rows"
    accept_loss: bool = False
    whole_loads: bool = False
    copy: str | None = None
    io_properties: Mapping[str, str] | None = None
    workers: int | None = None
    retells: bool = False


class PlannedStorage(Storage):
    """Reads each planned file from its stand-in."""

    def __init__(self, properties: Mapping[str, str] | None) -> None:
        super().__init__(properties)
        self.stand_ins: dict[str, str] = {}

    def stat(self, location: str) -> Listed:
        return super().stat(self.stand_ins.get(location, location))._replace(location=location)

    def open(self, location: str) -> Any:
        return super().open(self.stand_ins.get(location, location))


class Bench:
    """Locations are given as the table records them."""

    def __init__(self, location: str, wishes: Wishes, scratch: Path) -> None:
        self.wishes, self.plan, self.id = wishes, Plan(location), uuid.uuid4().hex[:12]
        self.real, self.storage = Storage(wishes.io_properties), PlannedStorage(wishes.io_properties)
        self.access = Access(self.storage, {}, True, wishes.workers, None, {})
        self.folder = parent(location)
        self._scratch = scratch

    @property
    def document(self) -> dict[str, Any]:
        return read_document(self.storage, absolute(self.plan.location))

    @property
    def overwritten(self) -> set[str]:
        """The damaged files that are replaced in place. Readers may have taken wrong rows from them."""
        return {absolute(write.location) for write in self.plan.writes if write.is_late}

    def read(self, location: str) -> bytes:
        return self.storage.read(absolute(location), limits.MANIFEST_BYTES)

    def size(self, location: str) -> int:
        return self.storage.stat(absolute(location)).size

    def exists(self, location: str) -> bool:
        with contextlib.suppress(Missing):
            return bool(self.storage.stat(absolute(location)))
        return False

    def scratch(self, data: bytes = b"") -> str:
        file = self._scratch / uuid.uuid4().hex
        file.write_bytes(data)
        return str(file)

    @contextlib.contextmanager
    def trying(self, files: Mapping[str, str]) -> Iterator[None]:
        """In this block, each of these locations holds the bytes of its source."""
        before = self.storage.stand_ins
        self.storage.stand_ins = before | {absolute(location): source for location, source in files.items()}
        try:
            yield
        finally:
            self.storage.stand_ins = before

    def put(self, location: str, source: str, action: Action | None = None) -> None:
        name = kept_file_name(f"{self.id}-{len(self.plan.writes)}-{base_name(location)}")
        kept: str | None = f"{self.folder}/{name}"
        try:
            self.real.stat(absolute(location))
        except Missing:
            kept = None
        others = [write for write in self.plan.writes if write.location != location]
        self.plan.writes = [*others, FileWrite(location, source, kept, location == self.plan.location)]
        self.storage.stand_ins[absolute(location)] = source
        self.plan.actions += [action] if action else []

    def in_copy(self, location: str, table_location: str | None) -> str | None:
        """The same file in the copy that the user named, if it is there."""
        rest = below(canonical(location), canonical(table_location)) if table_location else None
        if self.wishes.copy is None or rest is None:
            return None
        return found if self.exists(found := absolute(self.wishes.copy) + rest) else None

    def verified(self, depth: str, document: Mapping[str, Any] | None = None) -> Attempt:
        """The verifier's findings on every ref's head; with `document`, as if that were the metadata file."""
        files = {} if document is None else {self.plan.location: self.scratch(json.dumps(document).encode())}
        with self.trying(files):
            attempt = Attempt(absolute(self.plan.location), Request(self.access, depth))
            if not attempt.metadata_is_broken:
                attempt.check_snapshots()
        return attempt
