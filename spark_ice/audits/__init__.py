"""Checks that a batch must pass before it is published.

    checks = [audits.not_null("id"), audits.unique("id"), audits.holds("total >= 0", severity="warn")]

A null passes every audit but `not_null` and `null_rate`, as it passes a CHECK constraint in SQL.
"""

from spark_ice.audits.batch import Batch
from spark_ice.audits.key_audits import references, unique
from spark_ice.audits.model import Audit
from spark_ice.audits.report import AuditOutcome, AuditReport
from spark_ice.audits.row_audits import accepted_values, holds, in_range, matches, not_null, null_rate
from spark_ice.audits.specs import from_spec
from spark_ice.audits.splitting import REASONS, split
from spark_ice.audits.table_audits import aggregate, custom, deleted_share, freshness, query, row_count, schema, volume

__all__ = [
    "REASONS",
    "Audit",
    "AuditOutcome",
    "AuditReport",
    "Batch",
    "accepted_values",
    "aggregate",
    "custom",
    "deleted_share",
    "freshness",
    "from_spec",
    "holds",
    "in_range",
    "matches",
    "not_null",
    "null_rate",
    "query",
    "references",
    "row_count",
    "schema",
    "split",
    "unique",
    "volume",
]
