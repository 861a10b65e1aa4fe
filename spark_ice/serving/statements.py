"""Runs one statement of a session, if its rights allow that."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import DataFrame

from spark_ice.audits.model import audit_list
from spark_ice.common.lexer import Cursor as Tokens
from spark_ice.engine.catalyst.analysis import statement
from spark_ice.engine.catalyst.blocks import Block
from spark_ice.engine.catalyst.inspection import Parsed, explained
from spark_ice.engine.thrift_rows import Pages
from spark_ice.names import quote, split, without_comments
from spark_ice.reflections import Verdict, ddl
from spark_ice.reflections.rewriter import QueryRewriter
from spark_ice.serving import rights as judging
from spark_ice.serving.cache import Reading, ResultCache
from spark_ice.serving.query_log import QueryLog
from spark_ice.serving.results import Cursor, Whole, nothing, table
from spark_ice.serving.rights import Refused
from spark_ice.serving.session import Session
from spark_ice.views import statements as view_statements

_QUERY = re.compile(r"\s*(?:\(|(?:SELECT|WITH|VALUES|TABLE|FROM)\b)", re.IGNORECASE)
_USE = re.compile(r"\s*(?:USE|SET\s+CATALOG)\b", re.IGNORECASE)
_EXPLAIN = re.compile(r"\s*EXPLAIN(?:\s+(EXTENDED|CODEGEN|COST|FORMATTED))?\b", re.IGNORECASE)


@dataclass(frozen=True)
class Outcome:
    """`afterwards` is work that the client need not wait for."""

    cursor: Cursor
    afterwards: Callable[[], None] = lambda: None


class Statements:
    def __init__(self, cache: ResultCache, log: QueryLog, most_rows: int) -> None:
        self._cache, self._log, self._most = cache, log, most_rows

    def run(self, session: Session, text: str) -> Outcome:
        began, bare, changes = time.monotonic(), without_comments(text), session.changes
        key = (text, session.namespace, frozenset(session.settings.items()), session.rights.namespaces)
        if not session.may_have_views and (entry := self._cache.get(key)):
            self._log.used(entry.used)
            return self._whole(entry.result)
        if _USE.match(bare):
            return self._use(session, text)
        if (ours := self._ours(session, text)) is not None:
            return self._rows(session, ours)
        engine = session.lake.engine
        if asked := _EXPLAIN.match(bare):
            rows = self._rewritten(session, self._query(session, bare[asked.end() :]))[0]
            return self._whole(table({"plan": "string"}, [[explained(rows, engine, asked[1] or "simple")]]))
        if not (_QUERY.match(bare) and statement(engine, text).is_query):
            return self._command(session, text)
        rows = self._query(session, text)
        read, (answer, verdicts, unanswered) = Reading(session, changes, text, rows), self._rewritten(session, rows)
        cursor, seconds = self._rows(session, answer).cursor, time.monotonic() - began
        used = tuple(f"{one.source} {one.reflection}" for one in verdicts if one.used)
        whole = None if session.may_have_views else cursor.whole
        if whole:
            self._cache.expect(key)

        def afterwards() -> None:
            if whole:
                self._cache.admit(key, read, whole, used)
            self._log.used(used)
            self._log.unanswered(engine, unanswered, seconds)

        return Outcome(cursor, afterwards)

    def _query(self, session: Session, text: str) -> DataFrame:
        """It is analyzed, and has not run."""
        engine = session.lake.engine
        if not (_QUERY.match(without_comments(text)) and statement(engine, text).is_query):
            raise Refused(f"This is no query: {text.strip()[:100]}")
        session.rights.judge_names(engine, text, Parsed(engine, text))
        rows = session.lake.sql(text, reflections=False)
        session.rights.judge_rows(engine, rows)
        return rows

    def _rewritten(self, session: Session, rows: DataFrame) -> tuple[DataFrame, list[Verdict], list[Block]]:
        """As `lake.sql` would, but with the reflections that other sessions have prepared."""
        if (twin := session.twin) is None:
            return rows, [], []
        rewriter = QueryRewriter(twin, staleness=None, run=True, just_analyzed=True)
        return session.lake.engine.adopt(rewriter.apply(rows)), rewriter.verdicts, rewriter.unanswered

    def _command(self, session: Session, text: str) -> Outcome:
        engine, rights = session.lake.engine, session.rights
        parsed = Parsed(engine, text)
        if parsed.kind in ("SetCommand", "ResetCommand"):
            return self._set(session, parsed)
        if parsed.kind == "DescribeQueryCommand":
            self._query(session, parsed.described)
            return self._rows(session, session.lake.sql(text))
        if parsed.kind not in judging.LOOKING:
            rights.judge_write(engine, text, parsed)
            session.may_have_views |= parsed.kind in ("CreateViewCommand", "Call", "CallStatement")
            return self._rows(session, session.lake.sql(text))
        rights.judge_names(engine, text, parsed)
        rows = session.lake.sql(text)
        if parsed.kind.startswith(("ShowNamespaces", "ShowCatalogs")):
            within = (engine.namespace(quote(*parsed.namespaces[0])) if any(parsed.namespaces) else session.namespace)[
                :1
            ]
            prefix = within if parsed.kind.startswith("ShowNamespaces") else ()
            seen = [[row[0]] for row in rows.collect() if rights.sees_part_of((*prefix, *split(row[0])))]
            return self._whole(table({rows.columns[0]: "string"}, seen))
        if (
            parsed.kind in ("ShowTables", "ShowViews", "ShowIcebergViews")
            and session.ignored.get("hive_listings") == "true"
        ):
            rows = rows.select(rows.columns[1])
        return self._rows(session, rows)

    def _ours(self, session: Session, text: str) -> DataFrame | None:
        """The rows of a statement about a materialized view or a reflection."""
        view, reflection, rights = view_statements.parse(text), ddl.parse(text), session.rights
        if not (name := view.name if view else reflection.table if reflection else None):
            return None
        if not isinstance(reflection, ddl.Show):
            rights.require_writing()
        rights.require([session.lake.engine.resolve(name).parts])
        if view and view.verb == "create":
            judging.require_own_place((view.options or {}).get("properties", {}))
            self._query(session, view.query)
            for check in audit_list((view.options or {}).get("audits", ())):
                self._query(session, f"SELECT {(check.options or {}).get('condition', 1)}\nFROM ({view.query}\n)")
        elif isinstance(reflection, ddl.Create):
            self._query(session, f"SELECT {', '.join(reflection.draft.expressions or ['1'])}\nFROM {name}")
        return session.lake.sql(text)

    def _use(self, session: Session, text: str) -> Outcome:
        tokens = Tokens.over_statement(text)
        is_catalog = tokens.accept("SET CATALOG") or tokens.accept("USE CATALOG")
        if not is_catalog and tokens.accept("USE") and len(tokens.tokens) > 1 and tokens.tokens[1].text != ".":
            any(map(tokens.accept, ("NAMESPACE", "SCHEMA", "DATABASE")))
        parts = split(tokens.full_name("namespace"))
        tokens.finish("the end of the statement")
        if is_catalog and session.resolve_namespace(parts) != parts:
            raise Refused(f"There is no catalog {parts[0]}.")
        session.use(session.resolve_namespace(parts))
        return self._whole(nothing())

    def _set(self, session: Session, parsed: Parsed) -> Outcome:
        key, value = parsed.setting
        if parsed.kind == "ResetCommand":
            for name in [key] if key else [*session.settings, *session.ignored]:
                session.set(name, None)
            return self._whole(nothing())
        if key and value is not None:
            session.set(key, value)
        return self._whole(table({"key": "string", "value": "string"}, session.shown(None if key == "-v" else key)))

    def _rows(self, session: Session, rows: DataFrame) -> Outcome:
        return Outcome(Cursor(Pages(session.lake.engine, rows, self._most, session.encoder), self._most))

    def _whole(self, result: Whole) -> Outcome:
        return Outcome(Cursor(result, self._most))
