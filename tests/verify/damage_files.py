"""Ways to break manifests, data files and delete files."""

import struct

import pyarrow as pa
import pyarrow.compute as pc

from tests.verify import damage_metadata
from tests.verify.forge import (
    LAST_UPDATED_ID,
    PATH_ID,
    ROW_ID,
    long_bytes,
    metric,
    orders,
    read_avro,
    with_ids,
    write_avro,
)

CASES = {}


def breaks(rule, severity="error"):
    def register(damage):
        CASES[damage.__name__] = (rule, severity, damage)
        return damage

    return register


def flip(path, at, mask=0xFF):
    data = bytearray(path.read_bytes())
    data[at] ^= mask
    path.write_bytes(data)


def replace_column(rows, name, values):
    at = rows.schema.get_field_index(name)
    values = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    return rows.set_column(at, rows.schema.field(at).with_type(values.type).with_nullable(True), values)


def with_vector(table, positions=(1, 3), **changes):
    (vector,) = table.upgrade().vectors((table.data(), positions))
    table.commit("delete", [vector | changes])
    return vector


def with_statistics(table, content, size=None):
    table.local(f"{table.location}/metadata/a.stats").write_bytes(content)
    with table.metadata() as document:
        file = {"statistics-path": f"{table.location}/metadata/a.stats", "file-size-in-bytes": size or len(content)}
        document["statistics"] = [file | {"snapshot-id": document["current-snapshot-id"], "blob-metadata": []}]


@breaks("A-READ")
def a_manifest_is_gone(table):
    table.manifest_file().unlink()


@breaks("A-READ")
def a_list_is_garbled(table):
    flip(table.list_file(), -3)


@breaks("A-READ")
def an_entry_has_status_seven(table):
    with table.entry() as entry:
        entry["status"] = 7


@breaks("A-READ")
def a_manifest_lacks_the_id_of_file_path(table):
    with table.manifest() as (schema, _, _):
        next(field for field in schema["fields"][-1]["type"]["fields"] if field["field-id"] == 100)["field-id"] = 99


@breaks("A-HEADER", "warning")
def a_header_is_stripped(table):
    with table.manifest() as (_, header, _):
        header.clear()


@breaks("A-OWNER", "warning")
def ids_were_rounded_through_a_double(table):
    old = table.snapshot()["snapshot-id"]
    table.file.write_text(table.file.read_text().replace(f":{old}", f":{int(float(old)) + (int(float(old)) == old)}"))


@breaks("A-SPEC")
def a_manifest_claims_another_spec(table):
    with table.metadata() as document:
        damage_metadata.add_spec(document, 3, "identity")
    with table.list_rows() as rows:
        rows[0]["partition_spec_id"] = 1


@breaks("A-SPEC")
def a_manifest_claims_an_unknown_spec(table):
    with table.list_rows() as rows:
        rows[0]["partition_spec_id"] = 9


@breaks("A-CONTENT")
def a_delete_manifest_is_marked_as_data(table):
    table.commit("delete", [table.position_deletes([(table.data()["file_path"], 0)])])
    with table.list_rows() as rows:
        rows[0]["content"] = 0


@breaks("A-CONTENT")
def a_vector_in_version_two(table):
    table.commit("delete", table.vectors((table.data(), [1])))


@breaks("A-COUNTS")
def counts_are_falsely_zero(table):
    with table.list_rows() as rows:
        rows[0].update(added_files_count=0, existing_files_count=0)


@breaks("A-COUNTS", "warning")
def a_row_count_is_off(table):
    with table.list_rows() as rows:
        rows[0]["added_rows_count"] += 1


@breaks("A-PARTSUM")
def a_summary_bound_is_raised(table):
    with table.list_rows() as rows:
        rows[0]["partitions"][0]["lower_bound"] = b"fr"


@breaks("A-PARTSUM")
def a_summary_hides_a_null(table):
    with table.entry() as entry:
        entry["data_file"]["partition"]["region"] = None


@breaks("A-SEQ")
def an_existing_entry_has_no_sequence_number(table):
    with table.entry() as entry:
        entry.update(status=0, sequence_number=None)


@breaks("A-SEQ")
def a_manifest_is_newer_than_its_snapshot(table):
    with table.list_rows() as rows:
        rows[0]["sequence_number"] = 9


@breaks("A-MINSEQ", "warning")
def the_lowest_sequence_number_is_raised(table):
    with table.list_rows() as rows:
        rows[1]["min_sequence_number"] = 2


@breaks("A-DUP")
def a_manifest_is_listed_twice(table):
    with table.list_rows() as rows:
        rows.append(rows[0])


@breaks("A-DUP")
def a_file_is_added_again(table):
    table.commit("append", [table.data()])


@breaks("A-STABLE")
def a_carried_file_is_renumbered(table):
    table.commit("delete", remove=[table.data("us", 0)["file_path"]])
    with table.entry() as entry:
        entry["sequence_number"] = 1


@breaks("A-STABLE")
def a_carried_file_is_marked_as_added(table):
    table.commit("overwrite", remove=[table.data("us", 0)["file_path"]])
    with table.entry() as entry:
        entry.update(status=1, snapshot_id=None, sequence_number=None, file_sequence_number=None)


@breaks("A-DELTA", "warning")
def a_file_that_was_never_live_is_removed(table):
    table.commit("delete", remove=[table.data("us", 0)["file_path"]])
    with table.manifest() as (_, _, entries):
        gone = next(entry for entry in entries if entry["status"] == 2)
        entries.append(gone | {"data_file": gone["data_file"] | {"file_path": f"{table.location}/data/never"}})


@breaks("A-DELTA", "warning")
def a_manifest_is_dropped_from_the_list(table):
    with table.list_rows() as rows:
        rows.pop()


@breaks("A-DELTA", "warning")
def an_append_removes_a_file(table):
    table.commit("append", remove=[table.data()["file_path"]])


@breaks("A-DELTA", "warning")
def a_delete_adds_data(table):
    table.commit("delete", [table.new_file(orders([40]))])


@breaks("A-SUMMARY", "warning")
def total_records_is_edited(table):
    with table.metadata() as document:
        document["snapshots"][-1]["summary"]["total-records"] = "21"


@breaks("A-METRICS")
def bounds_are_swapped(table):
    with table.entry() as entry:
        file = entry["data_file"]
        file["lower_bounds"], file["upper_bounds"] = file["upper_bounds"], file["lower_bounds"]


@breaks("A-METRICS")
def a_bound_is_nan(table):
    with table.entry() as entry:
        metric(entry, "upper_bounds", 4)["value"] = struct.pack("<d", float("nan"))


@breaks("A-METRICS")
def a_bound_is_three_bytes(table):
    with table.entry() as entry:
        metric(entry, "lower_bounds", 1)["value"] = b"abc"


@breaks("A-METRICS")
def a_value_count_is_off(table):
    with table.entry() as entry:
        metric(entry, "value_counts", 1)["value"] += 1


@breaks("A-SPLITS", "warning")
def split_offsets_fall(table):
    with table.entry() as entry:
        entry["data_file"]["split_offsets"] = [40, 4]


@breaks("A-EQIDS")
def equality_ids_are_empty(table):
    table.commit("delete", [table.equality_deletes({("id", 1): [2]}, equality_ids=[])])


@breaks("A-DV")
def a_file_has_two_vectors(table):
    with_vector(table)
    table.commit("delete", table.vectors((table.data(), [1, 3, 4])))


@breaks("A-DV")
def a_vector_is_in_another_partition(table):
    with_vector(table, partition={"region": "us"})


@breaks("A-DV")
def a_vector_has_no_offset(table):
    with_vector(table, content_offset=None)


@breaks("A-DV", "warning")
def a_vector_outlives_its_file(table):
    table.commit("delete", remove=[with_vector(table)["referenced_data_file"]])


@breaks("A-DV", "warning")
def position_deletes_are_added_in_version_three(table):
    table.upgrade().commit("delete", [table.position_deletes([(table.data()["file_path"], 0)])])


@breaks("A-ROWID")
def two_manifests_start_at_one_row_id(table):
    with table.upgrade().list_rows() as rows:
        rows[1]["first_row_id"] = rows[0]["first_row_id"]


@breaks("F-EXISTS")
def a_data_file_is_gone(table):
    table.data_file().unlink()


@breaks("F-EXISTS")
def a_vector_file_is_gone(table):
    table.local(with_vector(table)["file_path"]).unlink()


@breaks("F-SIZE")
def a_byte_is_appended(table):
    table.data_file().write_bytes(table.data_file().read_bytes() + b"\0")


@breaks("F-MLEN")
def a_manifest_is_encoded_again(table):
    write_avro(table.manifest_file(), *read_avro(table.manifest_file()), codec="null")


@breaks("F-DVRANGE")
def a_vector_lies_past_its_file(table):
    with_vector(table, content_offset=1004)


@breaks("F-STATS", "warning")
def a_statistics_file_is_gone(table):
    with_statistics(table, b"PFA1")
    (table.root / "metadata/a.stats").unlink()


@breaks("F-STATS", "warning")
def a_statistics_file_has_another_size(table):
    with_statistics(table, b"PFA1", size=5)


@breaks("F-ORPHAN", "info")
def a_stray_file_is_dropped_in(table):
    (table.root / "data/stray.parquet").write_bytes(b"stray")


@breaks("D-OPEN")
def a_footer_is_zeroed(table):
    table.data_file().write_bytes(table.data_file().read_bytes()[:-8] + bytes(8))


@breaks("D-OPEN")
def the_format_is_misnamed(table):
    with table.entry() as entry:
        entry["data_file"]["file_format"] = "ORC"


@breaks("D-ROWS")
def a_record_count_is_off(table):
    with table.entry() as entry:
        entry["data_file"]["record_count"] += 1


@breaks("D-IDS")
def field_ids_are_stripped(table):
    table.rewrite_data(lambda rows: pa.table(rows.to_pydict()))


@breaks("D-IDS")
def two_field_ids_are_swapped(table):
    table.rewrite_data(lambda rows: with_ids({("id", 5): rows["id"], ("stock", 1): rows["stock"]}))


@breaks("D-IDS")
def an_optional_column_with_values_is_absent(table):
    table.rewrite_data(lambda rows: rows.drop_columns("stock"))


@breaks("D-IDS")
def a_file_without_metrics_has_another_tables_ids(table):
    table.commit("append", [table.new_file(with_ids({("id", 1): [40], ("stock", 77): [1]}))])


@breaks("D-IDS")
def a_column_has_the_id_of_a_nested_field(table):
    table.commit("append", [table.new_file(with_ids({("id", 1): [40], ("stock", 7): [1]}))])


@breaks("D-IDS")
def a_required_column_is_absent(table):
    table.rewrite_data(lambda rows: rows.drop_columns("id"))


@breaks("D-TYPE")
def orc_stores_a_local_timestamp_for_an_instant(table):
    with table.metadata() as document:
        document["schemas"][0]["fields"].append({"id": 8, "name": "at", "type": "timestamptz", "required": False})
        document["last-column-id"] = 8
    rows = with_ids({("id", 1): [40], ("at", 8): pa.array([0], pa.timestamp("us"))})
    table.commit("append", [table.new_file(rows, "orc")])


@breaks("D-TYPE")
def text_is_stored_under_a_long(table):
    table.rewrite_data(lambda rows: replace_column(rows, "stock", rows["stock"].cast(pa.string())))


@breaks("D-TYPE")
def the_current_schema_narrows_a_column(table):
    with table.metadata() as document:
        damage_metadata.evolve(document, 4, "int")


@breaks("D-STATS")
def an_upper_bound_is_lowered(table):
    with table.entry() as entry:
        metric(entry, "upper_bounds", 1)["value"] = long_bytes(17)


@breaks("D-STATS")
def a_null_count_is_zeroed(table):
    with table.entry() as entry:
        metric(entry, "null_value_counts", 4)["value"] = 0


@breaks("D-STATS")
def an_orc_file_exceeds_its_bound(table):
    table.commit(
        "append", [table.new_file(orders([40, 42]), "orc", upper_bounds=[{"key": 1, "value": long_bytes(41)}])]
    )


@breaks("D-DELCOLS")
def position_deletes_lack_pos(table):
    table.commit("delete", [table.new_file(with_ids({("file_path", PATH_ID): [table.data()["file_path"]]}), content=1)])


@breaks("D-DELCOLS")
def equality_deletes_lack_a_column(table):
    table.commit("delete", [table.equality_deletes({("id", 1): [2]}, equality_ids=[1, 5])])


@breaks("D-PUFFIN")
def a_vector_offset_is_shifted(table):
    with_vector(table, content_offset=5)


@breaks("D-PUFFIN", "warning")
def statistics_are_no_puffin_file(table):
    with_statistics(table, b"not a Puffin file, though long enough")


@breaks("R-DECODE")
def a_byte_is_flipped_in_a_page(table):
    table.rewrite_data(lambda rows: rows, write_page_checksum=True, compression="none", use_dictionary=False)
    flip(table.data_file(), table.data_file().read_bytes().index(long_bytes(114)), 1)


@breaks("R-DECODE")
def a_required_column_holds_a_null(table):
    table.commit("append", [table.new_file(replace_column(orders([40, 42]), "id", [40, None]))])


@breaks("R-BOUNDS")
def a_value_is_replaced_in_place(table):
    table.rewrite_data(lambda rows: rows, compression="none", use_dictionary=False)
    table.data_file().write_bytes(table.data_file().read_bytes().replace(long_bytes(114), long_bytes(999)))


@breaks("R-BOUNDS")
def a_nan_is_not_counted(table):
    rows = replace_column(orders([42]), "price", [float("nan")])
    table.commit("append", [table.new_file(rows, "avro", nan_value_counts=[{"key": 4, "value": 0}])])


@breaks("R-PARTITION")
def two_partition_tuples_are_swapped(table):
    with table.manifest() as (_, _, entries):
        one, other = (entry["data_file"] for entry in entries)
        one["partition"], other["partition"] = other["partition"], one["partition"]


@breaks("R-POS")
def a_delete_has_a_null_path(table):
    table.commit("delete", [table.position_deletes([(None, 0)])])


@breaks("R-POS")
def deletes_are_in_another_partition(table):
    table.commit("delete", [table.position_deletes([(table.data()["file_path"], 0)], region="us")])


@breaks("R-POS")
def deletes_are_for_another_file_than_they_say(table):
    other = table.data(manifest=0)["file_path"]
    table.commit("delete", [table.position_deletes([(table.data()["file_path"], 0)], referenced_data_file=other)])


@breaks("R-POS", "warning")
def deletes_are_unsorted(table):
    table.commit("delete", [table.position_deletes([(table.data()["file_path"], at) for at in (2, 1)])])


@breaks("R-POS", "warning")
def a_position_is_past_the_end(table):
    table.commit("delete", [table.position_deletes([(table.data()["file_path"], 5)])])


@breaks("R-POSPATH")
def deletes_spell_the_path_with_a_host(table):
    table.commit("delete", [table.position_deletes([(table.data()["file_path"].replace("file://", "hdfs://old"), 0)])])


@breaks("R-DV")
def a_bit_of_a_vector_is_flipped(table):
    vector = with_vector(table)
    flip(table.local(vector["file_path"]), vector["content_size_in_bytes"] - 2, 4)


@breaks("R-DV")
def a_vector_forgets_live_position_deletes(table):
    table.commit("delete", [table.position_deletes([(table.data()["file_path"], 0)])])
    with_vector(table)


@breaks("R-DV")
def a_vector_forgets_the_one_it_replaces(table):
    old = with_vector(table)
    table.commit("delete", table.vectors((table.data(), [3, 4])), remove=[old["file_path"]])


@breaks("R-DV", "warning")
def a_vector_has_a_bit_past_the_end(table):
    with_vector(table, [2**33])


def with_lineage(table, name, field_id, values):
    rows = orders([40, 42])
    extra = with_ids({(name, field_id): values})
    table.upgrade().commit("overwrite", [table.new_file(rows.append_column(extra.field(0), extra[0]))])


@breaks("R-LINEAGE")
def a_row_has_another_files_row_id(table):
    with_lineage(table, "_row_id", ROW_ID, [3, None])


@breaks("R-LINEAGE")
def a_row_id_is_repeated_in_a_file(table):
    with_lineage(table, "_row_id", ROW_ID, [21, None])


@breaks("R-LINEAGE")
def a_row_was_updated_in_the_future(table):
    with_lineage(table, "_last_updated_sequence_number", LAST_UPDATED_ID, [9, None])


@breaks("R-SORT", "warning")
def rows_are_shuffled(table):
    with table.metadata() as document:
        damage_metadata.add_order(document, 1)
    table.commit("append", [table.new_file(orders([40, 44, 42]), sort_order_id=1)])


@breaks("R-REPLACE")
def a_compaction_ignores_deletes(table):
    old = table.data()["file_path"]
    table.commit("delete", [table.position_deletes([(old, 0)])])
    table.commit("replace", [table.new_file(orders(range(0, 10, 2)))], remove=[old])


@breaks("R-REPLACE")
def a_compaction_changes_a_value(table):
    rows = orders(range(0, 10, 2))
    changed = replace_column(rows, "stock", pc.add(rows["stock"], 1))
    table.commit("replace", [table.new_file(changed)], remove=[table.data()["file_path"]])
