"""A folder that gains files, a table, and a checkpoint between them."""

import itertools
import json
import os
import time
from pathlib import Path

from spark_ice.streaming import append_stream, stream_status


class Feed:
    def __init__(self, lake, name, folder: Path):
        self.spark, self.table = lake.spark, lake.table(name)
        self.inbox, self.checkpoint = folder / "in box", folder / "checkpoint"
        self.inbox.mkdir()
        self._numbers, self._began = itertools.count(), time.time() - 3600

    def write(self, content: str | bytes, suffix="json") -> Path:
        """A new file, which is younger than all before it."""
        number = next(self._numbers)
        path = self.inbox / f"{number}.{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        os.utime(path, (self._began + number, self._began + number))
        return path

    def add(self, *ids) -> Path:
        return self.write("".join(json.dumps({"id": key, "v": f"v{key % 2}"}) + "\n" for key in ids))

    def frame(self, **options):
        return self.spark.readStream.options(**options).schema("id bigint, v string").json(str(self.inbox))

    def start(self, stream=None, **options):
        options = {"checkpoint": self.checkpoint, "trigger": "available_now", **options}
        return append_stream(self.table.handle, self.frame() if stream is None else stream, **options)

    def run(self, stream=None, **options):
        self.start(stream, **options).awaitTermination()

    def forget(self, *names):
        """Remove files of the checkpoint, with Hadoop's checksums."""
        for path in (self.checkpoint / name for name in names):
            path.unlink()
            path.with_name(f".{path.name}.crc").unlink(missing_ok=True)

    def status(self):
        (found,) = stream_status(self.table.handle.load().state)
        return found
