"""Tables made with plain SQL, and what lies on disk under them."""

import os
from pathlib import Path

NOW = {"keep_for": "0s"}


def make(lake, name, *batches, **options):
    table = lake.create_table(name, "id bigint, v string", **options)
    for batch in batches:
        insert(table, batch)
    return table


def insert(table, batch, branch=""):
    table.spark.sql(f"INSERT INTO {table.name}{branch} SELECT /*+ COALESCE(1) */ * FROM VALUES {batch}")
    return table.snapshot_id


def local(location):
    return Path(location.removeprefix("file:"))


def on_disk(table, pattern="*"):
    files = (path for path in local(table.location).rglob(pattern) if path.is_file() and path.suffix != ".crc")
    return {path: path.stat().st_size for path in files}


def age(*paths):
    for path in paths:
        os.utime(path, (1e9, 1e9))


def old_file(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    age(path)
    return path


def ran(result):
    return {step.step: step.status for step in result.steps if step.status != "skipped"}
