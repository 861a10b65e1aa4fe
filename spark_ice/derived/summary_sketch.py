"""The state of `approx_count_distinct`: a sample of a group's values that gives Spark's own estimate. Pure SQL text.

Spark's HyperLogLog++ sorts values into 512 buckets by the first bits of their hash, and only the lowest hash of each
bucket affects the estimate. So the values with those hashes stand for all the others, in any union of groups too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from spark_ice.changes import SIGN
from spark_ice.derived.measures import Argument
from spark_ice.names import quote, same_keys

_BUCKET = "shiftrightunsigned(xxhash64(_ice_value), 55)"


@dataclass(frozen=True)
class Sketch:
    """Its joins give each group the columns `sample`, `estimate` and `unknown`."""

    argument: Argument
    dimensions: Sequence[str]

    @property
    def sample(self) -> str:
        return f"_ice_sample{self.argument.index}"

    @property
    def estimate(self) -> str:
        return f"_ice_estimate{self.argument.index}"

    @property
    def unknown(self) -> str:
        """True where a sampled value went, since only the group's source rows can tell which one is next."""
        return f"_ice_unknown{self.argument.index}"

    def join_fresh(self, projected: str) -> str:
        return self._join(self._values(self.argument.column, "1L", f"({projected})"))

    def join_combined(self, stored: str, deltas: str, *, touched_only: bool) -> str:
        if touched_only:
            stored = f"{stored} s LEFT SEMI JOIN {deltas} d ON {same_keys(self.dimensions, 's', 'd')}"
        old = self._values(f"explode({self.sample})", "0L", stored)
        return self._join(f"{old} UNION ALL {self._values(self.argument.column, SIGN, deltas)} WHERE {SIGN} <> 0")

    @property
    def _keys(self) -> list[str]:
        return [f"_ice_key{self.argument.index}_{position}" for position in range(len(self.dimensions))]

    def _values(self, value: str, sign: str, rows: str) -> str:
        keys = [f"{quote(name)} AS {key}" for name, key in zip(self.dimensions, self._keys, strict=True)]
        return f"SELECT {', '.join([*keys, f'{value} AS _ice_value', f'{sign} AS _ice_origin'])} FROM {rows}"

    def _join(self, values: str) -> str:
        """`values` come from the stored sample (origin 0), or came (above 0), or went (below 0)."""
        keys = self._keys
        old, came, went, stays = (
            f"IF(_ice_origin {test} 0, xxhash64(_ice_value), NULL)" for test in ("=", ">", "<", ">=")
        )
        lost = f"min({went}) <= min({old}) AND NOT coalesce(min({came}) <= min({old}), false)"
        buckets = (
            f"SELECT {', '.join([*keys, f'min_by(_ice_value, {stays}) AS _ice_lowest', f'{lost} AS _ice_lost'])}"
            f" FROM ({values}) WHERE _ice_value IS NOT NULL GROUP BY {', '.join([*keys, _BUCKET])}"
        )
        items = [
            f"collect_list(_ice_lowest) AS {self.sample}",
            f"approx_count_distinct(_ice_lowest) AS {self.estimate}",
            f"bool_or(_ice_lost) AS {self.unknown}",
        ]
        groups = f"SELECT {', '.join([*keys, *items])} FROM ({buckets})" + (
            f" GROUP BY {', '.join(keys)}" if keys else ""
        )
        same = " AND ".join(f"{quote(name)} <=> {key}" for name, key in zip(self.dimensions, keys, strict=True))
        return f" LEFT JOIN ({groups}) ON {same or 'true'}"
