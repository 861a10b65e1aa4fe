"""Whether an analyzed query gives the same rows whenever its tables hold the same. All that is not listed may not."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from spark_ice.engine.catalyst.expressions import Catalyst
from spark_ice.engine.catalyst.row_only import FUNCTIONS, MOVING_CONSTANT, MOVING_DAY, SYNTAX, TIME_OF_DAY
from spark_ice.engine.catalyst.trees import all_nodes, nodes_of_kind

_EXPRESSIONS = "org.apache.spark.sql.catalyst.expressions."
# What the analyzer makes of syntax and of the functions that are known to use only their arguments.
_RESOLVED = """
    AggregateExpression Alias AttributeReference Between Coalesce CreateArray CreateMap DateAdd DateAddInterval
    DateAddYMInterval DateSub DatetimeSub DivideDTInterval DivideYMInterval Exists ExtractANSIIntervalDays
    ExtractANSIIntervalHours ExtractANSIIntervalMinutes ExtractANSIIntervalMonths ExtractANSIIntervalSeconds
    ExtractANSIIntervalYears GetArrayItem GetArrayStructFields GetMapValue GetStructField GetTimestamp If InSet
    InSubquery KnownNotNull KnownNullable LateralSubquery ListQuery MultiplyDTInterval MultiplyYMInterval
    NamedLambdaVariable OuterReference ParseToDate ParseToTimestamp PreciseTimestampConversion ScalarSubquery
    SecondWithFraction SortOrder SpecifiedWindowFrame SubtractDates SubtractTimestamps TimeAdd TimestampAddInterval
    TimestampAddYMInterval TryEval UpdateFields WindowExpression WindowSpecDefinition With CommonExpressionDef
    CommonExpressionRef CurrentRow$ UnboundedFollowing$ UnboundedPreceding$ AssertNotNull ToPrettyString
    TypedNullLiteral HistogramNumeric
    CumeDist DenseRank Lag Lead NTile NthValue PercentRank Rank RowNumber Explode Inline JsonTuple PosExplode Stack
"""
_AGGREGATES = """
    AnyValue ApproximatePercentile Average BitAndAgg BitOrAgg BitXorAgg BoolAnd BoolOr CollectList CollectSet Corr Count
    CountIf CovPopulation CovSample First HllSketchAgg HllUnionAgg HyperLogLogPlusPlus Kurtosis Last ListAgg Max MaxBy
    Median Min MinBy Mode Percentile PercentileCont PercentileDisc PivotFirst Product RegrAvgX RegrAvgY RegrCount
    RegrIntercept RegrR2 RegrSXX RegrSXY RegrSYY RegrSlope Skewness StddevPop StddevSamp Sum VariancePop VarianceSamp
"""
_KNOWN = SYNTAX | frozenset((_RESOLVED + _AGGREGATES).split())
_OWN_CODE = ("org.apache.spark.", "org.apache.iceberg.spark.functions.")
_MOVING_DAY = re.compile(MOVING_DAY, re.IGNORECASE)
_FOLDED = re.compile(
    rf"{MOVING_CONSTANT.pattern}|['\"]{MOVING_DAY}"
    r"|\b(?:now|curdate|unix_timestamp|user|rand\w*|uuid)\s*\(\s*\)"
    r"|\b(?:current_(?:date|time|timestamp|user)|localtimestamp|session_user|tablesample)\b",
    re.IGNORECASE,
)


def may_read_otherwise(text: str) -> bool:
    """Whether the next analysis may differ. A plan keeps only the value of `DATE 'today'`, or of `range(now())`."""
    return _FOLDED.search(text) is not None


def unrepeatable(catalyst: Catalyst, plan: Any) -> str | None:
    """What else the rows depend on."""
    jvm = catalyst.jvm
    for part in (plan, *jvm.items(plan.subqueriesAll())):
        if part.containsAnyPattern(catalyst.patterns("CURRENT_LIKE")):
            return "the time or the session"
        for step in jvm.objects(all_nodes(jvm, part)):
            if found := next(_unknown(catalyst, catalyst.bundle(step.expressions())), None):
                return found
    return None if plan.deterministic() else "chance, or where the rows lie"


def _unknown(catalyst: Catalyst, trees: Any) -> Iterator[str]:
    jvm = catalyst.jvm
    nodes = all_nodes(jvm, trees)
    for at, whole in enumerate(jvm.texts(nodes, ("java.lang.Object", "getClass"), ("java.lang.Class", "getName"))):
        kind = whole.rpartition(".")[2]
        if kind in ("Cast", "ParseToDate", "ParseToTimestamp") and _is_moving_day(catalyst, nodes.get(at)):
            yield "the time"
        if whole.startswith(_EXPRESSIONS) and kind in _KNOWN:
            continue
        node = nodes.get(at)
        if kind in ("StaticInvoke", "Invoke"):
            is_known = _callee(node, kind).startswith(_OWN_CODE)
        else:
            is_known = whole.startswith(_EXPRESSIONS) and node.prettyName().lower() in FUNCTIONS
        if not node.deterministic():
            yield "chance, or where the rows lie"
        elif not is_known:
            name = node.name() if kind in ("PythonUDF", "PythonUDAF", "ScalaUDF") else node.prettyName()
            yield f"the function {name}, which is not known to use only its arguments"


def _callee(node: Any, kind: str) -> str:
    if kind == "StaticInvoke":
        return str(node.staticObject().getName())
    target = node.targetObject()
    return str(target.value().getClass().getName()) if target.nodeName() == "Literal" else ""


def _is_moving_day(catalyst: Catalyst, node: Any) -> bool:
    if not node.dataType().typeName().startswith(("date", "timestamp")):
        return False
    given = catalyst.jvm.items(node.children())
    if len(given) == 1 and given[0].nodeName() == "Literal" and re.match(TIME_OF_DAY, given[0].toString()):
        return True
    return any(_MOVING_DAY.match(one.toString()) for one in nodes_of_kind(catalyst.jvm, node, "Literal"))
