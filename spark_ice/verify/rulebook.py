"""The rules: for each, the depth at which it runs, what must hold, and what to do if it does not."""

# ruff: noqa: E501

from __future__ import annotations

from typing import Literal, NamedTuple, get_args

Depth = Literal["metadata", "manifests", "files", "footers", "rows"]
DEPTHS: tuple[Depth, ...] = get_args(Depth)


class Rule(NamedTuple):
    """The depth at which a rule runs, what must hold, and what to do if it does not."""

    depth: str
    holds: str
    action: str


_REPAIR = " `spark-ice repair` shows what it can fix."
_EARLIER = "Register the newest intact metadata file, or correct a copy of this one and register that." + _REPAIR
_BEFORE_WRITE = "Reads are fine, but stop writers: correct a copy of the metadata file and register that." + _REPAIR
_HARMLESS = "Readers tolerate this. Find the writer that caused it."
_RESTORE = "Restore the file from a backup or an object version, or go back to the newest intact snapshot." + _REPAIR
_GO_BACK = "Go back to the newest intact snapshot, and find the writer that caused this." + _REPAIR
_REWRITE = "Rewrite the manifests (rewrite_manifests), or go back to the newest intact snapshot." + _REPAIR
_SKIPS = (
    "Filtered queries may miss rows. Restore the file if it was replaced; otherwise rewrite it without a filter."
    + _REPAIR
)

_BY_DEPTH = {
    "metadata": {
        "M-PARSE": ("The file is one JSON object with values of the right types", _EARLIER),
        "M-VERSION": ("The format version is 1, 2 or 3", _EARLIER),
        "M-REQUIRED": ("The keys that this version requires are there", _EARLIER),
        "M-POINTERS": ("The current schema, default spec and default sort order exist", _EARLIER),
        "M-UNIQUE": ("No schema, spec, sort order or snapshot id is repeated", _EARLIER),
        "M-FIELDS": ("Field ids and sibling names are distinct, and within range", _EARLIER),
        "M-COUNTERS": ("The id counters are at least every id in use", _BEFORE_WRITE),
        "M-FEATURE": ("No type or default needs a later format version", "Upgrade the table to format version 3."),
        "M-DEFAULT": ("Defaults are values of their column's type", _EARLIER),
        "M-EVOLVE": ("A field id only widens, and keeps its parent and initial default", "Verify at depth footers to see whether stored files are hit."),
        "M-IDENT": ("Identifier fields are required primitives that can be compared", _EARLIER),
        "M-SPEC": ("Partition and sort sources exist and suit their transforms", _EARLIER),
        "M-PARTID": ("A partition field id has one meaning", _EARLIER),
        "M-CURRENT": ("The current snapshot and all refs exist and agree", _EARLIER),
        "M-SNAP": ("Each snapshot has an id, a time, manifests and a known schema", _EARLIER),
        "M-SEQ": ("Sequence numbers are unique, rise, and stay within the counter", _EARLIER),
        "M-CYCLE": ("Parent links never loop", _EARLIER),
        "M-LOGTIME": ("The logs never step back by more than a minute", "Fix the writers' clocks. " + _EARLIER),
        "M-LOGREF": ("The snapshot log and the statistics name retained snapshots", "Time travel by timestamp may fail; use snapshot ids."),
        "M-OP": ("Each summary names a known operation", _HARMLESS),
        "M-ROWID": ("Snapshots' row id ranges are disjoint and below next-row-id", _BEFORE_WRITE),
        "M-MAPPING": ("The name mapping parses and is unambiguous", "Set the property schema.name-mapping.default to a valid mapping."),
        "M-CHAIN": ("Earlier metadata files and the version hint lead to this file", "Check which file the catalog names, and that no other table shares this folder."),
    },
    "manifests": {
        "A-READ": ("Manifest lists and manifests exist and decode", _RESTORE),
        "A-HEADER": ("A manifest's header is complete and agrees with its list", "Some readers need the header. Rewrite the manifests (rewrite_manifests)."),
        "A-OWNER": ("A manifest list belongs to its snapshot", "Check whether a tool rounded the ids in the JSON, or swapped files."),
        "A-SPEC": ("A manifest's partition struct matches its spec", _GO_BACK),
        "A-CONTENT": ("Entries are of the kind that their manifest and the version allow", _GO_BACK),
        "A-COUNTS": ("A list's counts equal the manifest's entries", _REWRITE),
        "A-PARTSUM": ("Partition summaries cover every live file", "Filtered queries may miss rows. " + _REWRITE),
        "A-SEQ": ("Sequence numbers are present and ordered", _GO_BACK),
        "A-MINSEQ": ("A manifest's lowest sequence number is not overstated", "Before the next write, which may drop deletes that still apply, rewrite the manifests."),
        "A-DUP": ("No manifest is listed twice, and no file is live twice", "Rows are read twice. " + _GO_BACK),
        "A-STABLE": ("A file that stays live keeps its numbers and partition", _GO_BACK),
        "A-DELTA": ("A snapshot is its parent plus what it adds, minus what it removes", "Rows may be lost or back. Compare the snapshot with its parent before that expires."),
        "A-SUMMARY": ("A snapshot's summary equals a recount", "Do not rely on the summary; planners may estimate badly."),
        "A-METRICS": ("Column metrics decode and are consistent", _SKIPS),
        "A-SPLITS": ("Split offsets and sort order ids are valid", _HARMLESS),
        "A-EQIDS": ("Equality deletes name columns that can be compared", _GO_BACK),
        "A-DV": ("A data file has at most one deletion vector, which fits it", _GO_BACK),
        "A-ROWID": ("Manifests' row id ranges are disjoint and below next-row-id", _GO_BACK),
    },
    "files": {
        "F-EXISTS": ("Every live data and delete file exists", _RESTORE),
        "F-SIZE": ("Every live file has its recorded size", _RESTORE),
        "F-MLEN": ("Every manifest has its recorded length", _RESTORE),
        "F-DVRANGE": ("A deletion vector lies inside its file", _RESTORE),
        "F-STATS": ("Statistics files exist at their recorded size", "Compute the statistics again (compute_table_stats, compute_partition_stats)."),
        "F-ORPHAN": ("Every file in the table's folder is reachable", "It may belong to a write in progress. If it is old, remove_orphan_files deletes it."),
    },
    "footers": {
        "D-OPEN": ("A file is of its recorded format, and its footer parses", _RESTORE),
        "D-ROWS": ("A file has its recorded number of rows", _RESTORE),
        "D-IDS": ("Columns resolve by field id or name mapping", "Set a name mapping if the file was imported. Otherwise: " + _RESTORE),
        "D-TYPE": ("Stored types equal or promote to the schema's", "Undo the schema change, if there was one. Otherwise: " + _RESTORE),
        "D-STATS": ("The manifest's metrics agree with the footer", _SKIPS),
        "D-DELCOLS": ("Delete files hold the columns that they need", _RESTORE),
        "D-PUFFIN": ("Puffin files are well formed and match their entries", _RESTORE),
    },
    "rows": {
        "R-DECODE": ("Every row decodes, and required columns hold no null", _RESTORE),
        "R-BOUNDS": ("Values lie within the bounds, and null and NaN counts are exact", _SKIPS),
        "R-PARTITION": ("Every row belongs to its file's partition", _SKIPS),
        "R-POS": ("Position deletes are complete and in their target's partition", _GO_BACK),
        "R-POSPATH": ("Position deletes spell paths as the manifests do", "Deleted rows are back. Copy the table again with rewrite_table_path, which rewrites delete files too."),
        "R-DV": ("A deletion vector is intact and holds all earlier deletes", _RESTORE),
        "R-LINEAGE": ("Row ids are distinct, and lineage stays within the counters", _GO_BACK),
        "R-SORT": ("Rows follow the sort order that their entry claims", "Rewrite the file with the sort strategy (rewrite_data_files)."),
        "R-REPLACE": ("A replace snapshot has the same rows as its parent", "A compaction changed rows. Go back to its parent, and replay later commits." + _REPAIR),
        "X-SPARK": ("Spark reads the same files and rows", "Fix the other findings first. If there are none, one of the two readers is wrong: report it."),
    },
}  # fmt: skip

RULES = {name: Rule(depth, *texts) for depth, rules in _BY_DEPTH.items() for name, texts in rules.items()}


def reaches(depth: str, needed: str) -> bool:
    return DEPTHS.index(depth) >= DEPTHS.index(needed)
