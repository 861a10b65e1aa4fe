"""The SQL of a summary: from scratch, and from its stored rows and signed changes. No JVM is needed to make it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pyspark.sql import types as T

from spark_ice.changes import SIGN
from spark_ice.derived.measures import APPROXIMATE, ROWS, Additive, Argument, Kept, Measure, finished, is_derivable
from spark_ice.derived.summary_sketch import Sketch
from spark_ice.names import expression, quote, quote_all

STALE = "_ice_stale"


@dataclass(frozen=True)
class SummaryPlan:
    """`dimensions` maps names to SQL over a source row, and `arguments` each measure's argument to its facts.

    Stored columns: the dimensions, the finished measures, then the `additives` and the samples of the `sketches`
    that those are derived from.
    """

    dimensions: Mapping[str, str]
    measures: Sequence[Measure]
    arguments: Mapping[str, Argument]
    where: str | None

    def argument(self, measure: Measure) -> Argument | None:
        return None if measure.argument is None else self.arguments[measure.argument]

    @cached_property
    def kept(self) -> list[Kept]:
        pairs = ((measure, self.argument(measure)) for measure in self.measures if measure.function != APPROXIMATE)
        return [
            Kept(measure, argument) for measure, argument in pairs if argument and not is_derivable(measure, argument)
        ]

    @cached_property
    def sketches(self) -> dict[str, Sketch]:
        """By the names of their measures. Those with the same argument are equal."""
        pairs = ((measure, self.argument(measure)) for measure in self.measures if measure.function == APPROXIMATE)
        return {measure.name: Sketch(argument, tuple(self.dimensions)) for measure, argument in pairs if argument}

    @cached_property
    def floats(self) -> list[Argument]:
        return [
            argument for argument in self.arguments.values() if argument.is_float and argument.sum in self.additives
        ]

    @cached_property
    def additives(self) -> list[Additive]:
        found = [Additive(ROWS, "1L", T.LongType(), is_count=True)]
        for measure in self.measures:
            if (argument := self.argument(measure)) and is_derivable(measure, argument):
                found.append(argument.count)
                if measure.function != "count":
                    found += [argument.sum, argument.magnitude, argument.churn] if argument.is_float else [argument.sum]
        return list(dict.fromkeys(found))

    @property
    def may_go_stale(self) -> bool:
        return bool(self.kept or self.floats or self.sketches)

    def always_known(self) -> SummaryPlan:
        """The plan of just those measures that follow from any changes, with no need to reread a group."""
        return replace(self, measures=[m for m in self.measures if not replace(self, measures=[m]).may_go_stale])

    def projected(self, rows: str, *, signed: bool = False) -> str:
        """The dimensions and arguments of the source rows that count."""
        items = [f"{expression(text)} AS {quote(name)}" for name, text in self.dimensions.items()]
        items += [f"{expression(argument.sql)} AS {argument.column}" for argument in self.arguments.values()]
        items.append(SIGN if signed else f"1 AS {SIGN}")
        return f"SELECT {', '.join(items)} FROM {rows} WHERE {expression(self.where or 'true')}"

    def fresh(self, projected: str) -> str:
        """Stored rows, computed from all of their groups' source rows."""
        items = [f"{kept.fresh} AS {quote(kept.measure.name)}" for kept in self.kept]
        for state in self.additives:
            total = state.total(state.value)
            items.append(f"{f'coalesce({total}, 0L)' if state.is_count else total} AS {state.name}")
        states = self._grouped(items, f"({projected})")
        if self.sketches:
            joins = "".join(sketch.join_fresh(projected) for sketch in self._distinct_sketches)
            states = f"SELECT {', '.join(['_ice_groups.*', *self._sketched])} FROM ({states}) _ice_groups{joins}"
        return self._finished(states)

    def deltas(self, projected: str) -> str:
        """Signed source rows, summed per group and per value that a kept measure looks at, so carry-overs cancel."""
        values = self._watched
        items = [*values, *(f"{state.total(state.delta)} AS {state.name}" for state in self.additives)]
        items += [f"sum({SIGN}) AS {SIGN}", f"bool_or({SIGN} < 0) AS _ice_retracts"]
        return self._grouped(items, f"({projected})", values)

    def combined(self, stored: str, deltas: str, *, touched_only: bool, one_task: bool = False) -> str:
        """Stored rows with the deltas applied. `STALE` marks the groups that only their source rows can tell."""
        dimensions, names = list(map(quote, self.dimensions)), [quote(kept.measure.name) for kept in self.kept]
        values = self._watched
        # Each step of a running sum rounds once more, by up to the size of what it holds.
        aging = {a.churn.name: f"{a.churn.name} + {a.magnitude.name} AS {a.churn.name}" for a in self.floats}
        states = [state.name for state in self.additives]
        old = [*dimensions, *names, *(f"NULL AS {value}" for value in values), *(aging.get(s, s) for s in states)]
        new = [*dimensions, *("NULL" for _ in names), *values, *states]
        both = (
            f"SELECT {', '.join(old)}, 0L AS {SIGN}, false AS _ice_retracts, false AS _ice_touched FROM {stored}"
            f" UNION ALL SELECT {', '.join(new)}, {SIGN}, _ice_retracts, true FROM {deltas}"
        )
        if one_task:  # which needs no shuffle
            both = f"SELECT /*+ COALESCE(1) */ * FROM ({both})"
        items = [f"{state.total(state.name)} AS {state.name}" for state in self.additives]
        items += ["bool_or(_ice_retracts) AS _ice_retracts", "bool_or(_ice_touched) AS _ice_touched"]
        outputs, stale = list(dimensions), []
        for index, kept in enumerate(self.kept):
            aggregates, value, unknown = kept.combined(str(index))
            items += aggregates
            outputs.append(f"{value} AS {names[index]}")
            stale.append(unknown)
        outputs += self._sketched
        stale += [sketch.unknown for sketch in self._distinct_sketches]
        joins = "".join(s.join_combined(stored, deltas, touched_only=touched_only) for s in self._distinct_sketches)
        emptied = {}
        for argument in self.floats:
            stale.append(f"{argument.count.name} > 0 AND {argument.drifted('_ice_retracts')}")
            for state in (argument.sum, argument.magnitude, argument.churn):
                emptied[state.name] = f"IF({argument.count.name} > 0, {state.name}, NULL) AS {state.name}"
        unknown = " OR ".join(f"coalesce({test}, false)" for test in stale) or "false"
        alive = f"{ROWS} > 0" if self.dimensions else "true"
        outputs += [*(emptied.get(s, s) for s in states), f"_ice_touched AND {alive} AND ({unknown}) AS {STALE}"]
        where = "_ice_touched" if touched_only else alive
        return self._finished(
            f"SELECT {', '.join(outputs)} FROM ({self._grouped(items, f'({both})')}){joins} WHERE {where}", STALE
        )

    @property
    def _distinct_sketches(self) -> list[Sketch]:
        return list(dict.fromkeys(self.sketches.values()))

    @property
    def _sketched(self) -> list[str]:
        estimates = [f"coalesce({sketch.estimate}, 0L) AS {quote(name)}" for name, sketch in self.sketches.items()]
        return [*estimates, *(sketch.sample for sketch in self._distinct_sketches)]

    @property
    def _watched(self) -> list[str]:
        """The arguments whose changed values matter one by one, and not only as a sum."""
        arguments = [*(kept.argument for kept in self.kept), *(sketch.argument for sketch in self.sketches.values())]
        return list(dict.fromkeys(argument.column for argument in arguments))

    def _finished(self, states: str, *extra: str) -> str:
        measures = [f"{finished(m, self.argument(m))} AS {quote(m.name)}" for m in self.measures]
        items = [*map(quote, self.dimensions), *measures, *(state.name for state in self.additives)]
        items += [*(sketch.sample for sketch in self._distinct_sketches), *extra]
        return f"SELECT {', '.join(items)} FROM ({states})"

    def _grouped(self, items: Sequence[str], rows: str, more_keys: Sequence[str] = ()) -> str:
        keys = quote_all([*self.dimensions, *more_keys])
        return f"SELECT {', '.join([*map(quote, self.dimensions), *items])} FROM {rows}" + (
            f" GROUP BY {keys}" if keys else ""
        )
