"""For the programs here, which each need a JVM of their own: they note what they see, and the tests judge it."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

ONE_CORE = {"spark.master": "local[1]", "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"}
_seen: dict[str, Any] = {}


def note(name: str, action: Callable[[], Any]) -> None:
    """Records the result, or the error as "Class: message", in ../seen.json."""
    try:
        _seen[name] = action()
    except Exception as error:
        _seen[name] = f"{type(error).__name__}: {error}"
    Path("../seen.json").write_text(json.dumps(_seen, default=repr))
