"""Finds and reads hive-site.xml."""

from __future__ import annotations

import os
from pathlib import Path
from xml.etree import ElementTree

_FOLDERS = (
    ("HIVE_CONF_DIR", ""),
    ("SPARK_CONF_DIR", ""),
    ("SPARK_HOME", "conf"),
    ("HADOOP_CONF_DIR", ""),
    ("HIVE_HOME", "conf"),
)


def read_hive_site(path: Path | None) -> dict[str, str]:
    """The settings of this file, or of the first hive-site.xml in the usual folders; empty if there is none."""
    usual = (Path(os.environ[name], inner, "hive-site.xml") for name, inner in _FOLDERS if os.environ.get(name))
    path = path or next((candidate for candidate in usual if candidate.is_file()), None)
    if path is None:
        return {}
    try:
        entries = ElementTree.parse(path / "hive-site.xml" if path.is_dir() else path).iter("property")
    except (OSError, ElementTree.ParseError) as error:
        raise ValueError(f"{path} can't be read ({error}). Check hive_site") from None
    return {entry.findtext("name", "").strip(): entry.findtext("value", "").strip() for entry in entries}
