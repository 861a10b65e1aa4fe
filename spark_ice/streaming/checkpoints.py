"""Reads how far a checkpoint of Spark's has come. It never writes there."""

from __future__ import annotations

import json
from dataclasses import dataclass
from urllib.parse import unquote

from spark_ice.config.model import scheme
from spark_ice.engine.jvm.hadoop_files import HadoopFiles
from spark_ice.engine.session import Engine
from spark_ice.engine.streams import qualified
from spark_ice.errors import ConfigError
from spark_ice.streaming.batches import bare_path, files_digest


@dataclass(frozen=True)
class Checkpoint:
    engine: Engine
    location: str

    def is_inside(self, folder: str) -> bool:
        """Schemes are left aside: s3 and s3a name the same objects, and Hadoop may know only the latter."""
        full = folder if scheme(folder) else qualified(self.engine, folder)
        return f"{bare_path(self.location)}/".startswith(bare_path(full).rstrip("/") + "/")

    def query(self) -> str | None:
        """The id that Spark gave the checkpoint when it made it; None for a new one."""
        lines = self._lines("metadata")
        try:
            return None if lines is None else str(json.loads(lines[0])["id"])
        except (ValueError, LookupError, TypeError):
            raise ConfigError(
                f"{self.location}/metadata is not the file of a streaming checkpoint. Nothing was started. Restore"
                " it, or name another folder."
            ) from None

    def next_batch(self) -> int:
        """The number of the batch that a query would run first."""
        planned = max(self._numbers("offsets"), default=0)
        return planned + 1 if planned in self._numbers("commits") else planned

    def files(self, first: int, last: int) -> str | None:
        """The digest of the files that it lists under these entries; None if it no longer has them."""
        paths: list[str] = []
        for number in range(first, last + 1):
            lines = self._lines(f"sources/0/{number}") or self._lines(f"sources/0/{number}.compact")
            if lines is None:
                return None
            entries = (json.loads(line) for line in lines[1:] if line)
            paths += (unquote(entry["path"]) for entry in entries if entry["batchId"] == number)
        return files_digest(paths)

    def _numbers(self, log: str) -> set[int]:
        files, folder = HadoopFiles(self.engine.spark), f"{self.location}/{log}"
        names = (item.path.rpartition("/")[2] for item in files.children(folder)) if files.status(folder) else ()
        return {int(name) for name in names if name.isdecimal()}

    def _lines(self, name: str) -> list[str] | None:
        files, path = HadoopFiles(self.engine.spark), f"{self.location}/{name}"
        if files.status(path) is None:
            return None
        with files.open(path) as file:
            return file.read().decode(errors="replace").split("\n")
