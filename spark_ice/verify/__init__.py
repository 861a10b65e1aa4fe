"""The verifier: fsck for any Iceberg table. It needs no Java, uses no Iceberg library, and never writes."""

from spark_ice.verify.outline import tree
from spark_ice.verify.render import fragments  # noqa: F401  (gives reports and trees their notebook display)
from spark_ice.verify.report import Finding, Node, NotChecked, Recovery, Report, Tree
from spark_ice.verify.rulebook import DEPTHS, RULES, Depth
from spark_ice.verify.run import VerifyOptions, verify

__all__ = [
    "DEPTHS",
    "RULES",
    "Depth",
    "Finding",
    "Node",
    "NotChecked",
    "Recovery",
    "Report",
    "Tree",
    "VerifyOptions",
    "tree",
    "verify",
]
