"""The calls of HiveServer2's protocol. Each has the name that the protocol gives it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

from TCLIService import ttypes

from spark_ice.config import redact
from spark_ice.errors import SparkIceError
from spark_ice.names import split
from spark_ice.serving import catalog
from spark_ice.serving.catalog import Catalog
from spark_ice.serving.clients import Clients, Peer
from spark_ice.serving.operations import Operation, Workers
from spark_ice.serving.results import Cursor, Encoded, Whole, table
from spark_ice.serving.rights import Refused
from spark_ice.serving.session import Origin, Session
from spark_ice.serving.settings import Limits
from spark_ice.serving.statements import Outcome, Statements

_OLDEST, _NEWEST = (
    ttypes.TProtocolVersion.HIVE_CLI_SERVICE_PROTOCOL_V6,
    ttypes.TProtocolVersion.HIVE_CLI_SERVICE_PROTOCOL_V10,
)
_STATES = {"running": 1, "finished": 2, "cancelled": 3, "failed": 5, "timed out": 8}
_POLL_SECONDS = 0.5
_FETCH_NEXT, _FETCH_FIRST, _LOGS = 0, 4, 1
Kind = ttypes.TOperationType
Reply = dict[str, Any]


class Service:
    def __init__(
        self, origin: Origin, statements: Statements, workers: Workers, clients: Clients, limits: Limits
    ) -> None:
        self._source, self._statements, self._workers, self._clients = origin, statements, workers, clients
        self._limits, self.is_draining = limits, False
        self._no_logs = Encoded(table({"operation_log": "string"}, []).pages[0].encoded)

    def answers(self, call: str) -> bool:
        return call[:1].isupper() and hasattr(self, call)

    def answer(self, call: str, request: Any, peer: Peer) -> Any:
        """Any failure is an answer too."""
        response = getattr(ttypes, f"T{call}Resp")
        try:
            return response(
                status=ttypes.TStatus(ttypes.TStatusCode.SUCCESS_STATUS), **getattr(self, call)(request, peer)
            )
        except Exception as failure:
            told = _told(failure)
            # Hive's driver rebuilds an exception from the first of these.
            details = [f"*org.apache.hive.service.cli.HiveSQLException:{told['errorMessage']}:0:-1"]
            required = {
                "OpenSession": {"serverProtocolVersion": _NEWEST},
                "GetInfo": {"infoValue": ttypes.TGetInfoValue("")},
            }
            return response(
                status=ttypes.TStatus(ttypes.TStatusCode.ERROR_STATUS, details, **told), **required.get(call, {})
            )

    def OpenSession(self, request: Any, peer: Peer) -> Reply:
        self._require_serving()
        if request.client_protocol is not None and request.client_protocol < _OLDEST:
            raise Refused("This client speaks a protocol from before Hive 0.13. Use a newer driver.")
        session = Session(self._source, peer.rights)
        for key, value in (request.configuration or {}).items():
            if key == "use:database":
                session.use(session.resolve_namespace(split(value or "default")))
            elif not key.startswith(("set:hivevar:", "use:")):
                session.set(key.removeprefix("set:").removeprefix("hiveconf:"), value)
        version = min(request.client_protocol or _NEWEST, _NEWEST)
        return {
            "serverProtocolVersion": version,
            "sessionHandle": self._clients.open(session, peer),
            "configuration": {},
        }

    def CloseSession(self, request: Any, peer: Peer) -> Reply:
        closed = self._clients.client(request.sessionHandle, peer)
        self._clients.close(lambda client: client is closed)
        return {}

    def GetInfo(self, request: Any, peer: Peer) -> Reply:
        self._clients.client(request.sessionHandle, peer)
        info, name = ttypes.TGetInfoType, "Spark SQL"
        texts = {
            info.CLI_SERVER_NAME: name,
            info.CLI_DBMS_NAME: name,
            info.CLI_DBMS_VER: self._source.engine.spark.version,
        }
        if request.infoType in (
            info.CLI_MAX_COLUMN_NAME_LEN,
            info.CLI_MAX_SCHEMA_NAME_LEN,
            info.CLI_MAX_TABLE_NAME_LEN,
        ):
            return {"infoValue": ttypes.TGetInfoValue(lenValue=128)}
        return {"infoValue": ttypes.TGetInfoValue(texts.get(request.infoType, ""))}

    def ExecuteStatement(self, request: Any, peer: Peer) -> Reply:
        def run(session: Session) -> Outcome:
            for key, value in (request.confOverlay or {}).items():
                session.set(key, value)
            return self._statements.run(session, request.statement or "")

        return self._start(request, peer, Kind.EXECUTE_STATEMENT, run, not request.runAsync, request.queryTimeout)

    def GetCatalogs(self, request: Any, peer: Peer) -> Reply:
        return self._list(request, peer, Kind.GET_CATALOGS, lambda lake: lake.catalogs())

    def GetSchemas(self, request: Any, peer: Peer) -> Reply:
        return self._list(
            request, peer, Kind.GET_SCHEMAS, lambda lake: lake.schemas(request.catalogName, request.schemaName)
        )

    def GetTables(self, request: Any, peer: Peer) -> Reply:
        wanted = (request.catalogName, request.schemaName, request.tableName, request.tableTypes)
        return self._list(request, peer, Kind.GET_TABLES, lambda lake: lake.tables(*wanted))

    def GetColumns(self, request: Any, peer: Peer) -> Reply:
        wanted = (request.catalogName, request.schemaName, request.tableName, request.columnName)
        return self._list(request, peer, Kind.GET_COLUMNS, lambda lake: lake.columns(*wanted))

    def GetFunctions(self, request: Any, peer: Peer) -> Reply:
        return self._list(request, peer, Kind.GET_FUNCTIONS, lambda lake: lake.functions(request.functionName))

    def GetTableTypes(self, request: Any, peer: Peer) -> Reply:
        return self._list(request, peer, Kind.GET_TABLE_TYPES, lambda _: catalog.table_types())

    def GetTypeInfo(self, request: Any, peer: Peer) -> Reply:
        return self._list(request, peer, Kind.GET_TYPE_INFO, lambda _: catalog.type_info())

    def GetPrimaryKeys(self, request: Any, peer: Peer) -> Reply:
        return self._list(request, peer, Kind.GET_FUNCTIONS, lambda _: catalog.primary_keys())

    def GetCrossReference(self, request: Any, peer: Peer) -> Reply:
        return self._list(request, peer, Kind.GET_FUNCTIONS, lambda _: catalog.foreign_keys())

    def GetOperationStatus(self, request: Any, peer: Peer) -> Reply:
        operation = self._clients.operation(request.operationHandle, peer)
        operation.ended.wait(_POLL_SECONDS)
        told = _told(operation.failure) if operation.failure else {}
        return {"operationState": _STATES[operation.state], "hasResultSet": True, **told}

    def CancelOperation(self, request: Any, peer: Peer) -> Reply:
        self._clients.operation(request.operationHandle, peer).stop("the client cancelled it")
        return {}

    def CloseOperation(self, request: Any, peer: Peer) -> Reply:
        self._clients.close_operation(request.operationHandle, peer)
        return {}

    def GetResultSetMetadata(self, request: Any, peer: Peer) -> Reply:
        return {"schema": Encoded(self._finished(self._clients.operation(request.operationHandle, peer), peer).schema)}

    def FetchResults(self, request: Any, peer: Peer) -> Reply:
        operation = self._clients.operation(request.operationHandle, peer)
        if request.fetchType == _LOGS:
            return {"hasMoreRows": False, "results": self._no_logs}
        if request.orientation not in (_FETCH_NEXT, _FETCH_FIRST):
            raise Refused("A result is read forward, or from its start again.")
        with operation.fetching:
            cursor = self._finished(operation, peer)
            if request.orientation == _FETCH_FIRST:
                cursor.rewind()
            try:
                page = self._pulled(operation, cursor, request.maxRows, peer)
            except Exception as failure:  # a later fetch must not go on after the rows that were lost
                operation.fail(failure)
                raise (operation.failure or failure) from None
        # As in Hive and Spark, the flag is never set, and an empty page is the end.
        return {"hasMoreRows": False, "results": page}

    def _pulled(self, operation: Operation, cursor: Cursor, rows: int, peer: Peer) -> Encoded:
        if not cursor.needs_spark:
            return cursor.fetch(rows)
        page = self._workers.submit(operation, lambda: cursor.fetch(rows))
        self._wait(operation, peer, lambda: bool(wait([page], _POLL_SECONDS).done))
        return page.result()

    def _list(self, request: Any, peer: Peer, kind: int, read: Callable[[Catalog], Whole]) -> Reply:
        return self._start(request, peer, kind, lambda own: Outcome(Cursor(read(Catalog(own)), 2**63)), True, None)

    def _start(
        self, request: Any, peer: Peer, kind: int, work: Callable[[Session], Outcome], waits: bool, seconds: int | None
    ) -> Reply:
        self._require_serving()
        client, limit = self._clients.client(request.sessionHandle, peer), self._limits.time.total_seconds()
        operation = Operation(min(limit, seconds) if seconds and seconds > 0 else limit)
        handle = self._clients.add(client, operation, kind)
        self._workers.start(operation, lambda: work(client.session))
        if waits:
            self._finished(operation, peer)
        return {"operationHandle": handle}

    def _finished(self, operation: Operation, peer: Peer) -> Cursor:
        self._wait(operation, peer, lambda: operation.ended.wait(_POLL_SECONDS))
        if (cursor := operation.cursor) is None:
            raise operation.failure or Refused("The statement was closed.")
        return cursor

    def _wait(self, operation: Operation, peer: Peer, is_done: Callable[[], bool]) -> None:
        while not operation.failure and not is_done():
            operation.heard_at = time.monotonic()
            if peer.is_gone():
                operation.stop("its client has gone")
        if operation.failure:
            raise operation.failure

    def _require_serving(self) -> None:
        if self.is_draining:
            raise Refused("The server is shutting down. Connect again in a moment.")


def _told(failure: BaseException) -> Reply:
    text = redact(str(failure) if isinstance(failure, SparkIceError) else f"{type(failure).__name__}: {failure}")
    state = re.search(r"SQLSTATE: (\w{5})", text)
    code = state[1] if state else "42501" if isinstance(failure, Refused) else "HY000"
    return {"errorMessage": text, "sqlState": code, "errorCode": 0}
