"""The verifier: fsck for any Iceberg table. It needs no Java, uses no Iceberg library, and never writes."""

from spark_ice.verify.outline import Node, Tree, tree
from spark_ice.verify.report import Finding, NotChecked, Recovery, Report
from spark_ice.verify.rules import DEPTHS, RULES, Depth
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
