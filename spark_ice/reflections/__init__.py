"""Aggregate reflections: small summaries of a table that answer the queries written against the table itself."""

from spark_ice.common.lexer import MalformedStatement
from spark_ice.reflections.manager import Reflections
from spark_ice.reflections.queries import accelerate, explain, run_sql
from spark_ice.reflections.results import Explanation, Reflection, RefreshResult, Verdict

__all__ = [
    "Explanation",
    "MalformedStatement",
    "Reflection",
    "Reflections",
    "RefreshResult",
    "Verdict",
    "accelerate",
    "explain",
    "run_sql",
]
