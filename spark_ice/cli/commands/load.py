"""`spark-ice load`: files into a table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from spark_ice.cli.options import Json, Profile, Warehouse, option
from spark_ice.cli.output import print_json, print_lines
from spark_ice.common.results import counted
from spark_ice.errors import DataError, UsageError

if TYPE_CHECKING:
    from spark_ice.loading import LoadResult

_FILE_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".orc", ".avro", ".gz")
_REQUESTED = ("provenance", "replace_where", "force", "on_failure", "bad_files")


def register(app: typer.Typer) -> None:
    app.command()(load)


def load(
    arguments: Annotated[list[str], typer.Argument(metavar="FILE... TABLE", help="Files, folders or globs; a table.")],
    create: Annotated[bool, typer.Option("--create", help="Make the table if it does not exist.")] = False,
    partition_by: Annotated[list[str] | None, option("--partition-by", "FIELD", "For a new table: days(at).")] = None,
    provenance: Annotated[bool, typer.Option("--provenance", help="Add _ice_file and _ice_loaded_at.")] = False,
    replace_where: Annotated[str | None, option("--replace-where", "SQL", "Replace the rows that match.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Load files that were loaded before.")] = False,
    on_failure: Annotated[str | None, option("--on-failure", "discard|quarantine", "For bad rows.")] = None,
    max_share: Annotated[float | None, option("--max-share", "SHARE", "Of rows to quarantine. Default: 0.1.")] = None,
    bad_files: Annotated[str | None, option("--bad-files", "error|set-aside", "Load the others anyway?")] = None,
    format: Annotated[str | None, option("--format", "NAME", "csv, json, jsonl, parquet, orc or avro.")] = None,
    encoding: Annotated[str | None, option("--encoding", "NAME", "Of text without a BOM. Default: utf-8.")] = None,
    delimiter: Annotated[str | None, option("--delimiter", "CHAR", "A character, or 'tab'.")] = None,
    quote: Annotated[str | None, option("--quote", "CHAR", "The quote character, or '' for none.")] = None,
    backslash_escapes: Annotated[bool, typer.Option("--backslash-escapes", help='Quotes are written \\".')] = False,
    header_line: Annotated[int | None, option("--header-line", "N", "The header's line, or 0 for none.")] = None,
    columns: Annotated[str | None, option("--columns", "A,B,...", "Names to use instead of the header.")] = None,
    footer_lines: Annotated[int | None, option("--footer-lines", "N", "Lines to leave out at the end.")] = None,
    trim: Annotated[bool, typer.Option("--trim", help="Take the spaces off unquoted text.")] = False,
    null: Annotated[list[str] | None, option("--null", "TEXT", "A marker of missing values. Repeatable.")] = None,
    quoted_empty: Annotated[str | None, option("--quoted-empty", "null|text", 'What "" is.')] = None,
    decimal_mark: Annotated[str | None, option("--decimal-mark", "CHAR", "A point or a comma.")] = None,
    thousands: Annotated[str | None, option("--thousands", "CHAR", "The thousands separator.")] = None,
    date_format: Annotated[str | None, option("--date-format", "FORMAT", "Such as dd/MM/yyyy.")] = None,
    timestamp_format: Annotated[str | None, option("--timestamp-format", "FORMAT", "'M/d/yyyy h:mm a'.")] = None,
    time_zone: Annotated[str | None, option("--time-zone", "ZONE", "Of timestamps that have none.")] = None,
    types: Annotated[list[str] | None, option("--type", "COLUMN=TYPE", "A column's type. Repeatable.")] = None,
    rename: Annotated[list[str] | None, option("--rename", "OLD=NEW", "A column's new name. Repeatable.")] = None,
    round: Annotated[list[str] | None, option("--round", "COLUMN", "Let it lose digits. Repeatable.")] = None,
    extra_columns: Annotated[str | None, option("--extra-columns", "error|ignore|add", "Not in the table.")] = None,
    missing_columns: Annotated[str | None, option("--missing-columns", "error|null", "Not in the file.")] = None,
    short_rows: Annotated[str | None, option("--short-rows", "error|null", "With too few fields.")] = None,
    ignore_folders: Annotated[bool, typer.Option("--ignore-folders", help="name=value is no column.")] = False,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Load CSV, JSON, Parquet, ORC or Avro files into a table, each file once.

    All files land as one snapshot. If a value would change or a file is ambiguous, nothing is loaded, and the error
    names the option that settles it. The status is 1 if a file was refused or set aside.
    """
    given = dict(locals())
    import spark_ice
    from spark_ice.config import load_profile
    from spark_ice.decoding.files.inputs import require_local_files
    from spark_ice.decoding.files.scan import may_hold_avro
    from spark_ice.loading import LoadOptions
    from spark_ice.loading.load import run_load
    from spark_ice.loading.options import Request

    *paths, name = arguments
    if not paths or ("`" not in name and ("/" in name or name.lower().endswith(_FILE_ENDINGS))):
        raise UsageError("Name the files and then the table, as in: spark-ice load orders.csv shop.orders")
    given.update(null_markers=null, types=_pairs("--type", types), rename=_pairs("--rename", rename))
    given["columns"] = columns.split(",") if columns else None
    options = {key: given[key] for key in LoadOptions.model_fields if given[key] is not None}
    # Mistakes that need no Spark are reported before it starts.
    settings = LoadOptions.parse(**options)
    if max_share is not None and on_failure != "quarantine":
        raise UsageError("--max-share goes with --on-failure quarantine.")
    given["on_failure"] = on_failure or "discard" if max_share is None else spark_ice.Quarantine(max_share)
    given["bad_files"] = (bad_files or "error").replace("-", "_")
    request = Request(settings, create, partition_by or (), **{key: given[key] for key in _REQUESTED})
    require_local_files(paths)
    chosen = load_profile(profile, warehouse=warehouse)
    if may_hold_avro(paths, settings):  # the connector can't be added once Spark runs
        chosen = chosen.model_copy(update={"avro": True})
    with spark_ice.connect(chosen) as lake:
        result = run_load(lake.table(name).handle, paths, request, progress=None)
    if as_json:
        print_json(result)
    else:
        print_lines(_summary(result))
    if result.set_aside:
        raise typer.Exit(DataError.exit_status)


def _pairs(flag: str, items: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items or ():
        key, equals, value = item.rpartition("=")
        if not equals or not value or pairs.setdefault(key, value) != value:
            raise UsageError(f"{flag} takes NAME=VALUE, once for each name; {item!r} is not that.")
    return pairs


def _summary(result: LoadResult) -> list[str]:
    lines = [f"note: {note}" for note in result.notes]
    lines += [f"Skipped {name}: its content is already loaded." for name in result.skipped]
    lines += [line for one in result.set_aside for line in f"Set aside: {one.reason}".split("\n")]
    if result.dead_letters:
        lines.append(f"Put {counted(result.dead_letters, 'unreadable row')} into {result.dead_letter_table}.")
    if result.created:
        lines.append(f"Created {result.table}.")
    lines += [f"Added the column {name} {kind}." for name, kind in result.added_columns.items()]
    if not result.loaded:
        return [*lines, f"Nothing {'was loaded into' if result.set_aside else 'new for'} {result.table}."]
    rows, files = counted(result.rows, "row"), counted(len(result.loaded), "file")
    return [*lines, f"Loaded {rows} from {files} into {result.table} (snapshot {result.snapshot_id})."]
