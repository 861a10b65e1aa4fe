"""Spreads a long record over several table properties, since metastores limit the length of each."""

from __future__ import annotations

import hashlib
import itertools
import json
import re
from collections.abc import Mapping

from spark_ice.records import keys

LONGEST = 4000
# No record has this version, so a release that knows nothing of parts asks to be upgraded.
_HEAD = re.compile(r'\{"v":1000,"parts":(\d{1,9}),"digest":"([0-9a-f]{24})"\}')


def split(changes: Mapping[str, str | None], stored: Mapping[str, str]) -> dict[str, str | None]:
    """The changes to the `stored` properties that have the effect of `changes`. A value of None removes a property."""
    derived: dict[str, str | None] = {}
    wanted = dict(changes)
    for key, value in changes.items():
        if not key.startswith(keys.NAMESPACE):
            continue
        prefix = _prefix(key)
        derived |= dict.fromkeys(itertools.takewhile(stored.__contains__, (f"{prefix}{n}" for n in itertools.count())))
        if value is not None and len(value) > LONGEST:
            # Also the parts that stay the same are set: a REST catalog may apply this over a rival's version.
            starts = range(0, len(value), LONGEST)
            derived |= {f"{prefix}{number}": value[start : start + LONGEST] for number, start in enumerate(starts)}
            wanted[key] = json.dumps({"v": 1000, "parts": len(starts), "digest": _digest(value)}, separators=(",", ":"))
    return derived | wanted


def joined(stored: Mapping[str, str]) -> dict[str, str]:
    """The properties with each record in one piece. One whose parts are lost or changed stays as its head."""
    whole = {key: value for key, value in stored.items() if not key.startswith(keys.PART_PREFIX)}
    for key, value in whole.items():
        if key.startswith(keys.NAMESPACE) and (head := _HEAD.fullmatch(value)):
            prefix, count = _prefix(key), min(int(head[1]), len(stored))
            text = "".join(stored.get(f"{prefix}{number}", "") for number in range(count))
            whole[key] = text if _digest(text) == head[2] else value
    return whole


def is_head(text: str) -> bool:
    return _HEAD.fullmatch(text) is not None


def _prefix(key: str) -> str:
    """Metastores limit the length of a name too, so a part's name does not grow with its record's."""
    return f"{keys.PART_PREFIX}{_digest(key)[:12]}."


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
