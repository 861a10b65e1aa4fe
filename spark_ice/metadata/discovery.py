"""Finds a table's metadata files in its folder, where no catalog says which one is current."""

from __future__ import annotations

import re
from typing import NamedTuple

from spark_ice.errors import UsageError
from spark_ice.metadata.document import read_document
from spark_ice.metadata.faults import Damaged, FileFault, Missing
from spark_ice.metadata.locations import base_name, parent
from spark_ice.metadata.storage import Listed, Storage

_ENDINGS = (".metadata.json", ".metadata.json.gz")
_NUMBERED = re.compile(r"v(\d{1,18})(?:\.gz|\.zstd)?\.metadata\.json|(\d{1,18})-")
HINT_NAMES = ("version-hint.text", "version-hint.txt")


class Hint(NamedTuple):
    location: str
    text: str
    names: str | None  # the metadata file that it leads to


def is_metadata_file(location: str) -> bool:
    return location.endswith(_ENDINGS) and not base_name(location).startswith(".")


def version_of(location: str) -> int | None:
    found = _NUMBERED.match(base_name(location))
    return int(found[1] or found[2]) if found else None


def metadata_files(storage: Storage, folder: str) -> list[Listed]:
    """The metadata files in one folder, newest first."""
    files = [file for file in storage.list(folder) if is_metadata_file(file.location)]
    return sorted(files, key=lambda file: (version_of(file.location) or 0, file.modified, file), reverse=True)


def read_hint(storage: Storage, folder: str) -> Hint | None:
    for name in HINT_NAMES:
        try:
            text = storage.read(f"{folder}/{name}", 1 << 20).decode(errors="replace").strip()
        except Missing:
            continue
        except Damaged as error:
            text = str(error)
        for file, _, _ in metadata_files(storage, folder):
            stem = base_name(file).partition(".metadata.json")[0].removesuffix(".gz")
            if text in (stem, stem.removeprefix("v"), base_name(file), str(version_of(file))):
                return Hint(f"{folder}/{name}", text, file)
        return Hint(f"{folder}/{name}", text, None)
    return None


def find_current(storage: Storage, folder: str) -> str:
    """The metadata file that a reader of this table folder should open. It may be one that is gone."""
    folder = _metadata_folder(storage, folder)
    hint = read_hint(storage, folder)  # before the listing, so that a commit in between can't put it ahead
    files = [file.location for file in metadata_files(storage, folder)]
    highest = version_of(files[0]) or 0
    if hint and hint.names and not base_name(hint.names).startswith("v"):
        return hint.names
    if hint and hint.text == str(highest + 1) and base_name(files[0]).startswith("v"):
        return f"{folder}/v{hint.text}.metadata.json"
    # A Hadoop catalog looks past a stale hint, so the highest number wins. A name without one must be opened.
    rivals = [file for file in files if version_of(file) in (highest, None)]
    if hint and hint.names in rivals:
        return str(hint.names)
    return rivals[0] if len(rivals) == 1 else max(rivals, key=lambda file: _progress(storage, file))


def _metadata_folder(storage: Storage, folder: str) -> str:
    for guess in (f"{folder}/metadata", folder):
        if metadata_files(storage, guess):
            return guess
    files = storage.list(folder, recursive=True)
    folders = sorted({parent(file.location) for file in files if is_metadata_file(file.location)})
    if len(folders) == 1:
        return folders[0]
    if not folders:
        raise UsageError(f"No Iceberg table at {folder}: no *.metadata.json file lies there. Check the path.")
    shown = ", ".join(parent(name) for name in folders[:5])
    raise UsageError(f"{folder} holds {len(folders)} tables, such as {shown}. Name one, or their namespace.")


def _progress(storage: Storage, file: str) -> tuple[int, ...]:
    try:
        document = read_document(storage, file)
    except FileFault:
        return ()
    values = (document.get(key) for key in ("last-sequence-number", "last-updated-ms"))
    return tuple(value if isinstance(value, int) else 0 for value in values)
