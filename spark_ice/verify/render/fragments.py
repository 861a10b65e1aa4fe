"""HTML for a report and a tree, in notebooks and on the page. All that comes from a table goes through `text`."""

from __future__ import annotations

import html
import itertools
from collections.abc import Callable, Iterable, Sequence
from importlib import resources

from spark_ice.common.results import counted
from spark_ice.verify.report import Finding, Node, Report, Tree, notebook_html

_MOST_ROWS = 200
_MOST_OF_A_RULE = 20
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="color-scheme" content="light dark">
<style>body { max-width: 1200px; margin: 24px auto; padding: 0 20px; } h1 { font-size: 22px; overflow-wrap: anywhere; }
h2 { font-size: 17px; margin-top: 28px; } h3 { font-size: 14px; }</style>"""


def text(value: object) -> str:
    """A value as inert text. Control characters, which could reorder or hide what follows, are spelled out."""
    return html.escape("".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(value)))


def style() -> str:
    return resources.files("spark_ice.verify.render").joinpath("style.css").read_text(encoding="utf-8")


def document(title: object, body: str, more_style: str = "") -> str:
    head = f"{_HEAD}<title>{text(title)}</title><style>{style()}{more_style}</style>"
    return f'{head}<body class="ice">{body}</body></html>\n'


def notebook(body: str) -> str:
    # The classes keep Jupyter from typesetting what lies between two dollar signs.
    return f'<style>{style()}</style><div class="ice tex2jax_ignore mathjax_ignore">{body}</div>'


def table_html(columns: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    """`rows` hold HTML."""
    head = "".join(f"<th>{column}</th>" for column in columns)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows[:_MOST_ROWS])
    more = f'<p class="dim">{len(rows) - _MOST_ROWS:,} more are in the JSON report.</p>' if rows[_MOST_ROWS:] else ""
    return f"<table><tr>{head}</tr>{body}</table>{more}"


def summary(report: Report) -> str:
    """One plain line on what was checked and found."""
    parts = [f"depth {report.depth}", counted(len(report.snapshots), "snapshot")]
    if "data_files" in report.counts:
        parts.append(counted(report.counts["data_files"], "data file"))
    if report.counts.get("delete_files"):
        parts.append(counted(report.counts["delete_files"], "delete file"))
    if report.rows is not None:
        parts.append(counted(report.rows, "live row"))
    if report.checksum is not None:
        parts.append(f"checksum {report.checksum}")
    if report.compared_with_spark:
        parts.append("compared with Spark")
    warnings = sum(finding.severity == "warning" for finding in report.findings)
    return ", ".join([*parts, counted(len(report.errors), "error"), counted(warnings, "warning")])


def affected(finding: Finding) -> str:
    ids = ", ".join(map(str, finding.snapshots[-3:]))
    earlier = f" and {len(finding.snapshots) - 3:,} earlier" if finding.snapshots[3:] else ""
    refs = f"{', '.join(finding.refs)}; " if finding.refs else ""
    return f"{refs}snapshot{'s' * bool(finding.snapshots[1:])} {ids}{earlier}" if ids else refs.rstrip("; ")


def verdict_html(report: Report) -> str:
    tone = {"broken": "error", "sound": "good"}.get(report.verdict, "warning")
    return f'<p><span class="badge {tone}">{report.verdict}</span> {text(summary(report))}</p>'


def _finding_html(finding: Finding) -> str:
    reach = f"<br>Affects {text(affected(finding))}." if affected(finding) else ""
    return (
        f'<div class="finding"><div><span class="badge {finding.severity}">{finding.severity}</span> '
        f'<b class="rule">{finding.rule}</b></div><div>{text(finding.message)}<br>'
        f'<code class="dim">{text(finding.path)}</code>{reach}<br><b>To do:</b> {text(finding.action)}</div></div>'
    )


def findings_html(report: Report) -> str:
    parts = [] if report.findings else ["<p>No findings.</p>"]
    # Capped by rule, so that a flood of one kind does not hide the others.
    for (_, rule), group in itertools.groupby(report.findings, key=lambda item: (item.severity, item.rule)):
        findings = list(group)
        parts += map(_finding_html, findings[:_MOST_OF_A_RULE])
        if left := len(findings[_MOST_OF_A_RULE:]):
            parts.append(f'<p class="dim">{left:,} more of {rule} are in the JSON report.</p>')
    if report.not_checked:
        gaps = [(text(gap.what), f"<code>{text(gap.path)}</code>", text(gap.reason)) for gap in report.not_checked]
        parts += ["<h3>Not checked</h3>", table_html(("What", "Where", "Why"), gaps)]
    for way in report.recovery:
        parts.append(f"<h3>The way back for {text(way.ref or 'the table')}</h3>")
        parts.append(f"<pre>{text(way.call)}</pre><p>This gives up " if way.call else "<p>")
        parts.append(f"{text(way.gives_up)}</p>")
    return "".join(parts)


@notebook_html.register
def _report_display(report: Report) -> str:
    return notebook(f"<b>{text(report.table)}</b>{verdict_html(report)}{findings_html(report)}")


@notebook_html.register
def _tree_display(tree: Tree) -> str:
    return notebook(tree_html(tree.root))


def tree_html(node: Node, errors_in: Callable[[str], Iterable[str]] = lambda _: (), *, opened: bool = True) -> str:
    """Nested `<details>`, which fold without any script. The way down to the first file starts out open.

    `errors_in` gives the rules that the file at a recorded path breaks.
    """
    broken = errors_in(node.path) if node.path else ()
    facts = "".join(f'<span class="badge error">{rule}</span> ' for rule in broken)
    facts += "".join(f'<span class="fact">{text(fact)}</span> ' for fact in node.facts)
    title = f' title="{text(node.path)}"' if node.path else ""
    tone = "kind bad" if node.kind == "problem" else "kind"
    label = f'<span class="{tone}">{node.kind}</span> <code{title}>{text(node.name)}</code> {facts}'
    if not node.children:
        return f'<div class="leaf">{label}</div>'
    first = next((child for child in node.children if child.children), None)
    inner = "".join(tree_html(child, errors_in, opened=opened and child is first) for child in node.children)
    more = f'<div class="leaf dim">… {node.omitted:,} more</div>' if node.omitted else ""
    return f"<details{' open' * opened}><summary>{label}</summary>{inner}{more}</details>"
