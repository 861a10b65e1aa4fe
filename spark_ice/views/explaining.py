"""What a refresh of a view would do, in words."""

from __future__ import annotations

from spark_ice.common.results import counted
from spark_ice.derived.definition import Definition
from spark_ice.derived.version import Version
from spark_ice.engine.catalyst import operators as op
from spark_ice.views.parts import Part
from spark_ice.views.view import View

_FILES_SHOWN = 20


def explanation(view: View) -> str:
    choice, changed, design = view.situation.choice, view.situation.changed, view.design
    lines = [f"{view.target.name}: {choice.mode}, since {choice.reason}", "Sources:"]
    for uuid, source in design.sources.items():
        diff = None if changed is None else changed.get(uuid)
        if choice.mode == "full":
            news = "new to it" if changed is None else "changed" if diff else "unchanged"
            lines.append(f"  {source.table.name}: {news}; read whole, {_size(source)}")
        elif changed is None:
            lines.append(f"  {source.table.name}: read from where each state table stands, of {_size(source)}")
        elif diff:
            lines.append(f"  {source.table.name}: changed; {counted(len(diff.paths), 'file')}, {diff.bytes:,} bytes")
            lines += [f"    {path}" for path in sorted(diff.paths)[:_FILES_SHOWN]]
            lines += [f"    and {len(diff.paths) - _FILES_SHOWN:,} more"] if len(diff.paths) > _FILES_SHOWN else []
        else:
            lines.append(f"  {source.table.name}: unchanged; only what a change joins to is read, of {_size(source)}")
        if Definition.of(source.table.state):
            lines.append("    It is derived, and is refreshed first. This shows it as it is now.")
    if design.obstacle:
        return "\n".join([*lines, f"It is always rebuilt, since {design.obstacle}."])
    names = {**view.states, design.parts[-1].id: view.target.name}
    return "\n".join([*lines, "Kept as:", *(f"  {names[part.id]}: {_way(part)}" for part in design.parts)])


def _size(source: Version) -> str:
    return f"{counted(source.rows, 'row')} in {counted(source.files, 'file')}"


def _way(part: Part) -> str:
    joins = sum(isinstance(node, op.Join) for node in part.tree.walk())
    below = f", through {counted(joins, 'join')}" if joins else ""
    if part.way == "groups":
        return ("run again for the keys that changed" if part.keys else "run again when its input changes") + below
    return ("running totals" if part.way == "totals" else "the rows that came and went") + below
