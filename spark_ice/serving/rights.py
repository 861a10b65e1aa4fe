"""What a client may do. A statement is judged on its plans, by lists of what is known to be harmless."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pyspark.sql import DataFrame

from spark_ice.engine.catalyst.inspection import Parsed, Parts, Reads
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.names import code_and_strings, display, quote

LOCKED = {
    "spark.sql.runSQLOnFiles": "false",
    "spark.sql.variable.substitute": "false",  # which would fill in ${env:...} and any setting
    "spark.sql.scripting.enabled": "false",
}
# These call any Java method, or take a path on the server among their options.
UNSAFE_FUNCTIONS = (
    *("reflect", "try_reflect", "java_method", "from_xml", "schema_of_xml", "to_xml"),
    *("from_avro", "to_avro", "schema_of_avro", "from_protobuf", "to_protobuf"),
)
SETTABLE = frozenset(
    f"spark.sql.{key}"
    for key in """session.timeZone ansi.enabled shuffle.partitions autoBroadcastJoinThreshold crossJoin.enabled
        adaptive.enabled legacy.timeParserPolicy storeAssignmentPolicy sources.partitionOverwriteMode""".split()  # noqa: SIM905
)
LOOKING = frozenset(
    """ShowNamespaces ShowNamespacesCommand ShowTables ShowTablesExtended ShowTableExtended ShowViews ShowIcebergViews
    ShowColumns ShowFunctions ShowCreateTable ShowTableProperties ShowPartitions ShowCatalogsCommand DescribeRelation
    ShowCurrentNamespaceCommand DescribeColumn DescribeNamespace DescribeFunction""".split()  # noqa: SIM905
)
_WRITING = frozenset(
    """InsertIntoStatement OverwriteByExpression DeleteFromTable UpdateTable MergeIntoTable TruncateTable CreateTable
    CreateTableAsSelect ReplaceTable ReplaceTableAsSelect DropTable RenameTable AddColumns DropColumns RenameColumn
    AlterColumn AlterColumns ReplaceColumns CommentOnTable CreateNamespace DropNamespace CommentOnNamespace CreateView
    CreateIcebergView CreateViewCommand DropView DropIcebergView RefreshTable SetTableProperties UnsetTableProperties
    SetViewProperties UnsetViewProperties""".split()  # noqa: SIM905
)
# What these touch can't be read from their plans, so they are for a writer who has every namespace.
_WRITING_ANYWHERE = frozenset(
    """Call CallStatement AddPartitionField DropPartitionField ReplacePartitionField SetWriteDistributionAndOrdering
    SetIdentifierFields DropIdentifierFields CreateOrReplaceBranch CreateOrReplaceTag DropBranch DropTag
    SetNamespaceProperties""".split()  # noqa: SIM905
)
_OWN_CODE = ("org.apache.spark.sql.catalyst.", "org.apache.spark.sql.execution.datasources.", "org.apache.iceberg.")
_UNSAFE_CLASSES = re.compile(r"Reflect|ScriptTransformation|UDF|UDAF|UDTF|Xml(?!x)|Avro|Protobuf")
_TARGETS = re.compile(r"Resolved\w+|\w+TableAsSelect|Create\w+Command|Create\w*View|Drop\w+Command|\w+V2View\w*")
_A_PATH = re.compile(r"[/\\]|^\.\.?$")
_A_PLACE = re.compile(r"location|path|provider|impl$|^options?(?:$|\.)|^external$", re.IGNORECASE)
_WITH_ROWS = re.compile(r"\w+(?:Statement|Expression|FromTable|IntoTable|AsSelect)|UpdateTable|Create\w*View\w*")
_BY_NAME = re.compile(r"\bidentifier[\s?]*\(", re.IGNORECASE)


class Refused(UsageError):
    """The server does not allow this."""


@dataclass(frozen=True)
class Rights:
    """`namespaces` have their catalog in front; None stands for all."""

    user: str
    namespaces: tuple[Parts, ...] | None
    may_write: bool

    def sees(self, parts: Parts) -> bool:
        """Whether a namespace, or something in one, is the user's."""
        return self.namespaces is None or any(parts[: len(own)] == own for own in self.namespaces)

    def sees_part_of(self, namespace: Parts) -> bool:
        return self.sees(namespace) or any(own[: len(namespace)] == namespace for own in self.namespaces or ())

    def require(self, names: Iterable[Parts]) -> None:
        for parts in names:
            if any(_A_PATH.search(part) for part in parts):
                raise Refused(f"{display(*parts)} looks like a path, and the server reads only the catalogs' tables.")
            if not self.sees(parts):
                raise Refused(f"{self.user} may not use {display(*parts)}.")

    def require_writing(self) -> None:
        if not self.may_write:
            raise Refused(f"The server is read-only for {self.user}: it takes queries, SHOW, DESCRIBE, USE and SET.")

    def judge_names(self, engine: Engine, text: str, parsed: Parsed) -> None:
        """Before any is looked up, so that not even an error tells of a table. One part is of the user's namespace."""
        if self.namespaces is not None and _BY_NAME.search(code_and_strings(text)[0]):
            raise Refused("IDENTIFIER(...) is not for a user who is limited to some namespaces. Write the name itself.")
        if "ScriptTransformation" in parsed.kinds:
            raise Refused("The server runs no program: TRANSFORM, MAP and REDUCE are not allowed.")
        self.require(
            engine.resolve(quote(*parts)).parts for parts in parsed.tables if len(parts) > 1 or _A_PATH.search(parts[0])
        )
        for namespace in (engine.namespace(quote(*parts)) for parts in parsed.namespaces if parts):
            if not (parsed.kind.startswith("ShowNamespaces") and self.sees_part_of(namespace)):
                self.require([namespace])

    def judge_rows(self, engine: Engine, rows: DataFrame | str) -> None:
        """All that it reads, within views too."""
        reads = Reads.of(engine, rows)
        self.require(reads.tables)
        if others := {kind for kind in reads.others if not (isinstance(rows, str) and _TARGETS.fullmatch(kind))}:
            raise Refused(f"The server reads only the catalogs' tables, without options, and not a {min(others)}.")
        for name in reads.classes:
            if _UNSAFE_CLASSES.search(name) or ("." in name and not name.startswith(_OWN_CODE)):
                raise Refused(f"The server runs only Spark's own functions, and not {name.rpartition('.')[2]}.")

    def judge_write(self, engine: Engine, text: str, parsed: Parsed) -> None:
        self.require_writing()
        if parsed.kind not in _WRITING and not (parsed.kind in _WRITING_ANYWHERE and self.namespaces is None):
            raise Refused(f"The server does not run this kind of statement ({parsed.kind}) for {self.user}.")
        self.judge_names(engine, text, parsed)
        require_own_place(parsed.storage)
        if parsed.is_for_all_sessions:
            raise Refused("The server makes no global temporary view, which would be every user's.")
        if self.namespaces is None:
            return
        if not (parsed.tables or parsed.namespaces or parsed.kind == "CreateViewCommand"):
            raise Refused(f"The server does not run this {parsed.kind} for {self.user}: it can't tell what it changes.")
        if _WITH_ROWS.fullmatch(parsed.kind):
            self.judge_rows(engine, text)


def require_own_place(keys: Iterable[str]) -> None:
    """A table's place and format would open the server's files, and other namespaces'."""
    if chosen := [key for key in keys if _A_PLACE.search(key)]:
        raise Refused(f"The server makes Iceberg tables in their catalog's own place, so it takes no {chosen[0]}.")
