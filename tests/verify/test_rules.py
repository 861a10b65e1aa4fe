"""Each rule fires on a real table that is damaged in its way, at its own depth and no earlier."""

from pathlib import Path

import pytest

from spark_ice.verify import DEPTHS, RULES
from tests.verify import damage_files, damage_metadata
from tests.verify.forge import problems


def fired(report, rule, severity):
    return [finding for finding in report.findings if (finding.rule, finding.severity) == (rule, severity)]


@pytest.mark.parametrize("depth", DEPTHS)
def test_the_undamaged_table_has_no_finding(forged, depth):
    report = forged.verify(depth, all_snapshots=True)
    assert (report.findings, report.not_checked, report.recovery, report.verdict) == ((), (), (), "sound")
    assert report.rows == (20 if depth == "rows" else None)


@pytest.mark.parametrize("case", damage_metadata.CASES)
def test_a_metadata_rule_fires(forged, case):
    rule, severity, damage = damage_metadata.CASES[case]
    with forged.metadata() as document:
        damage(document)
    report = forged.verify("metadata")
    assert fired(report, rule, severity), report.findings
    assert report.ok == (severity != "error")
    assert fired(forged.verify("rows", all_snapshots=True), rule, severity)


@pytest.mark.parametrize("case", damage_files.CASES)
def test_a_file_rule_fires(forged, case):
    rule, severity, damage = damage_files.CASES[case]
    damage(forged)
    depth = RULES[rule].depth
    report = forged.verify(depth)
    assert fired(report, rule, severity), report.findings
    assert report.ok == (severity != "error"), report.errors
    for finding in fired(report, rule, severity):
        assert Path(finding.path).is_relative_to(forged.root)
        assert finding.expected in finding.message and finding.found in finding.message and finding.action
        assert severity == "info" or ("main" in finding.refs and report.snapshot_id in finding.snapshots)
    assert rule not in problems(forged.verify(DEPTHS[DEPTHS.index(depth) - 1]))
    assert fired(forged.verify("rows", all_snapshots=True), rule, severity)


def test_every_rule_has_a_case():
    covered = {case[0] for case in (*damage_metadata.CASES.values(), *damage_files.CASES.values())}
    assert set(RULES) - covered == {"X-SPARK"}  # which fires in test_with_spark.py
    assert len(RULES) == 64


def test_the_manual_lists_every_rule():
    manual = (Path(__file__).parents[2] / "docs/verifier-rules.md").read_text()
    assert [name for name, rule in RULES.items() if f"| {name} | {rule.holds} |" not in manual] == []
