"""All that a query or a statement reads, from its analyzed plan, and whether that has changed since."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.engine.catalyst.relations import Relation, leaves
from spark_ice.engine.catalyst.trees import plan_json, without_chance
from spark_ice.engine.failures import translated
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError
from spark_ice.names import TableName
from spark_ice.records.model import digest

# These leaves give the same rows each time. Any that is not known here is taken to change.
CONSTANT = {"OneRowRelation", "Range", "ResolvedInlineTable", "CTERelationRef", "UnionLoopRef", "CommandResult"}
_MOST_FILES = 2000
_FILE_STATUS = "org.apache.hadoop.fs.FileStatus"
_EXPRESSION_ID = re.compile(r'"id":(\d+),"jvmId":"[^"]*"')
_CHANCE = re.compile(r'("(?:id|cteId|randomSeed|createTime)":|"hideSeed":true[^}]*\},\{[^}]*"value":")-?\d+')


@dataclass(frozen=True)
class Followed:
    """A read of whatever an Iceberg table's branch holds, which at the analysis was `snapshot`."""

    name: TableName
    uuid: str
    branch: str
    snapshot: int | None


@dataclass
class Inputs:
    """`branches` are those of the written table itself that the plan reads; an empty name is one of its snapshots."""

    branches: set[str] = field(default_factory=set)
    tables: list[Followed] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    held: list[int] = field(default_factory=list)
    unknown: str | None = None

    @classmethod
    def of(cls, engine: Engine, rows: DataFrame, table: LoadedTable) -> Inputs:
        with translated():
            return cls.of_plan(engine, engine.adopt(rows)._jdf.queryExecution().analyzed(), table, hashed=False)

    @classmethod
    def of_plan(cls, engine: Engine, plan: Any, table: LoadedTable, *, hashed: bool) -> Inputs:
        inputs = cls()
        for leaf in leaves(engine, plan):
            kind = leaf.nodeName()
            if kind == "LogicalRDD":
                inputs.held.append(leaf.rdd().id())
            elif kind == "LocalRelation":
                inputs.held += [leaf.data().hashCode()] if hashed else []
            elif kind == "LogicalRelation" and leaf.relation().getClass().getSimpleName() == "HadoopFsRelation":
                inputs._add_files(engine, leaf.relation().location())
            elif relation := Relation.of(engine, leaf):
                inputs._add_table(relation, table)
            elif kind not in CONSTANT and not _is_being_rewritten(leaf):
                inputs.unknown = "a source that does not tell whether it changed"
        return inputs

    @property
    def reads_elsewhere(self) -> bool:
        return bool(self.tables or self.files or self.unknown)

    def change(self, engine: Engine) -> str | None:
        """What, of all but the written table, may give other rows now. None if nothing does."""
        for read in self.tables:
            found = engine.find(read.name)
            same = found is not None and found.state.uuid == read.uuid
            commits = found.state.between(read.snapshot, found.state.head(read.branch)) if found and same else None
            if commits is None or any(commit.operation != "replace" for commit in commits):
                return f"{read.name}, which has changed"
        changed = next((path for path, then in self.files.items() if _stamp(engine, path) != then), None)
        return self.unknown if changed is None else f"the file {changed}, which has changed"

    def _add_table(self, relation: Relation, written: LoadedTable) -> None:
        branch = relation.followed_branch
        if relation.uuid == written.state.uuid:
            self.branches.add(branch or "")
        elif branch is not None:
            self.tables.append(Followed(relation.name, relation.uuid, branch, relation.snapshot_id))

    def _add_files(self, engine: Engine, index: Any) -> None:
        if not index.getClass().getSimpleName().endswith("InMemoryFileIndex") or index.allFiles().size() > _MOST_FILES:
            self.unknown = "files that can't all be checked for changes"
            return
        listed = engine.jvm.cls("scala.collection.JavaConverters").seqAsJavaList(index.allFiles())
        columns = (
            engine.jvm.texts(listed, (_FILE_STATUS, name)) for name in ("getPath", "getModificationTime", "getLen")
        )
        self.files |= {path: f"{time} {size}" for path, time, size in zip(*columns, strict=True)}


@dataclass(frozen=True)
class Analysis:
    """A statement as the session understands it now. `meaning` differs wherever that understanding does."""

    inputs: Inputs
    meaning: str
    has_temporary_view: bool

    @classmethod
    def of(cls, engine: Engine, text: str, table: LoadedTable, branch: str) -> Analysis:
        """Nothing is run. The name of `branch` is no part of the meaning."""
        with translated():
            plan = engine.analyzed(text)
            inputs = Inputs.of_plan(engine, plan, table, hashed=True)
            tree = plan_json(engine.jvm, plan).replace(branch, "")
        numbers: dict[str, int] = {}
        tree = _EXPRESSION_ID.sub(lambda found: f"#{numbers.setdefault(found[1], len(numbers))}", tree)
        sources = (inputs.held, [(read.uuid, read.branch) for read in inputs.tables], sorted(inputs.files))
        return cls(inputs, digest(_CHANCE.sub(r"\1", tree) + str(sources)), '"isTempView":true' in tree)


def plan_digest(engine: Engine, plan: Any) -> str:
    """Equal for two analyses of one query, in any process."""
    data = [leaf.data().hashCode() for leaf in leaves(engine, plan) if leaf.nodeName() == "LocalRelation"]
    return digest(without_chance(plan_json(engine.jvm, plan)) + str(data))


def _is_being_rewritten(leaf: Any) -> bool:
    """The target of an UPDATE, DELETE or MERGE, which Spark wraps."""
    is_table = leaf.nodeName() == "DataSourceV2Relation"
    return bool(is_table and leaf.table().getClass().getSimpleName() == "RowLevelOperationTable")


def _stamp(engine: Engine, location: str) -> str | None:
    try:
        with translated():
            path = engine.jvm.cls("org.apache.hadoop.fs.Path")(location)
            status = path.getFileSystem(engine.session_state.newHadoopConf()).getFileStatus(path)
            return f"{status.getModificationTime()} {status.getLen()}"
    except SparkIceError:
        return None
