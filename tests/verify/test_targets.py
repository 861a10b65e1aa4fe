"""Where tables lie: copies, moved files, S3, and places that can't be read."""

import errno
import gzip
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from spark_ice.errors import DataError, ServiceError, UsageError
from spark_ice.metadata import read_metadata_json, storage
from spark_ice.verify import tree, verify
from spark_ice.verify.scan import workers
from tests.verify.forge import Forged, open_catalog, orders, problems, write_orders


def test_a_copy_is_read_where_it_lies_not_at_its_original(forged):
    forged.data_file().unlink()
    assert not verify(forged.root).ok
    assert verify(forged.file, in_place=True).ok
    assert verify(forged.location).ok


@pytest.mark.parametrize("spell", ["{}", "{}/", "file:{}", "file://{}", "{}/metadata", "{}/..", "copy"])
def test_a_folder_may_be_spelled_in_many_ways(forged, monkeypatch, spell):
    monkeypatch.chdir(forged.root.parent)
    assert verify(spell.format(forged.root), depth="rows").rows == 20


def test_a_local_copy_never_opens_a_remote_location(forged, monkeypatch):
    monkeypatch.setattr(storage, "_s3", lambda *arguments: pytest.fail("a remote store was opened"))
    record = forged.new_file(orders([40]))
    moved = forged.root.parent / "elsewhere"
    moved.mkdir()
    forged.local(record["file_path"]).rename(moved / "f.parquet")
    forged.commit("append", [record | {"file_path": "s3a://bucket/in/f.parquet"}])
    report = forged.verify()
    assert (report.ok, report.verdict, report.rows) == (True, "not fully checked", None)
    assert report.not_checked[0].path == "s3a://bucket/in/f.parquet" and "--remap" in report.not_checked[0].reason
    assert tree(forged.root).root.children
    assert not forged.verify(remap={"s3://bucket/i": str(moved)}).complete  # a prefix ends at a slash
    assert forged.verify(remap={"s3://bucket": "/nowhere", "s3://bucket/in/": str(moved)}).rows == 21


def test_the_version_hint_is_looked_past_when_stale_and_believed_when_its_file_is_lost(forged):
    folder = forged.root / "metadata"
    for number, file in enumerate(sorted(folder.glob("*.json")), 1):
        file.rename(folder / f"v{number}.metadata.json")
    for hint, expected in [("4\n", set()), ("2", {"M-CHAIN"}), ("", {"M-CHAIN"}), ("5", {"M-PARSE"})]:
        (folder / "version-hint.text").write_text(hint)
        report = verify(forged.root)
        assert problems(report) == expected
        assert (report.recovery[0] if report.recovery else report).metadata_location.endswith("v4.metadata.json")


def test_bad_arguments_are_refused(forged, tmp_path):
    shutil.copytree(forged.root, tmp_path / "second")
    for target, options, words in [
        (tmp_path / "nothing", {}, "No Iceberg table"),
        (tmp_path / "nothing/v1.metadata.json", {}, "No Iceberg table"),
        (tmp_path, {}, "holds 2 tables"),
        ("", {}, "empty"),
        (forged.root, {"depth": "deep"}, "depth must be one of .*, not .deep."),
        (forged.root, {"snapshot": 1, "all_snapshots": True}, "not both"),
    ]:
        with pytest.raises(UsageError, match=words):
            verify(target, **options)
    with pytest.raises(ServiceError, match="only local files and S3"):
        verify("gs://bucket/table")


def test_a_file_without_permission_is_not_checked(forged, monkeypatch):
    locked, real_stat = forged.data_file(), os.stat

    def refuse(path, *arguments, **options):  # chmod would not stop root
        if str(path) == str(locked):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_stat(path, *arguments, **options)

    monkeypatch.setattr(os, "stat", refuse)
    report = forged.verify()
    assert (report.findings, report.verdict, report.rows) == ((), "not fully checked", None)
    assert (report.not_checked[0].path, report.not_checked[0].reason) == (str(locked), "Permission denied")


def test_a_folder_that_can_not_be_listed_is_not_checked(forged, monkeypatch):
    def refuse(folder):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "scandir", refuse)
    report = forged.verify()
    assert (report.findings, [gap.what for gap in report.not_checked]) == ((), ["search for orphans"])


@pytest.mark.parametrize(
    ("place", "size", "verdict"),
    [
        ("pyarrow.parquet.ParquetFile.iter_batches", 1 << 20, "not fully checked"),
        ("pyarrow.parquet.ParquetFile.iter_batches", 1 << 50, "broken"),
        ("spark_ice.verify.data.file_scan.hash_rows", 1 << 20, "not fully checked"),
    ],
)
def test_a_lack_of_memory_is_damage_only_if_the_request_is_absurd(forged, monkeypatch, place, size, verdict):
    def refuse(*arguments, **options):
        raise MemoryError(f"malloc of size {size} failed")

    monkeypatch.setattr(place, refuse)
    report = forged.verify()
    assert (report.verdict, report.rows) == (verdict, None)


def test_gzip_under_a_plain_name_is_read_and_warned_about(forged):
    forged.file.write_bytes(gzip.compress(forged.file.read_bytes()))
    report = forged.verify()
    assert (report.ok, problems(report), report.rows) == (True, {"M-PARSE"}, 20)


@pytest.mark.parametrize("what", ["data", "key metadata", "manifest", "list", "format", "version"])
def test_what_is_encrypted_or_unknown_is_not_checked(forged, what):
    if what == "version":
        with forged.metadata() as document:
            document["format-version"] = 4
    elif what in ("format", "key metadata"):
        with forged.entry() as entry:
            entry["data_file"].update({"file_format": "LANCE"} if what == "format" else {"key_metadata": b"key"})
    if what not in ("format", "version"):
        path = {"manifest": forged.manifest_file, "list": forged.list_file}.get(what, forged.data_file)()
        path.write_bytes({"data": b"PARE", "key metadata": b"\0\1\2\3"}.get(what, b"AGS1") + path.read_bytes()[4:])
    report = forged.verify()
    assert (report.rows, report.recovery) == (None, ())
    assert any(word in report.not_checked[0].reason for word in ("encrypted", "unknown", "unsupported"))
    assert [finding.message[:33] for finding in report.errors] == ["The format version is unsupported"] * (
        what == "version"
    )


def test_metadata_is_read_as_json_or_refused_clearly(forged):
    document = forged.document
    forged.file.write_bytes(gzip.compress(forged.file.read_bytes()))
    assert read_metadata_json(f"file:{forged.file}") == document
    forged.file.unlink()
    with pytest.raises(DataError, match="spark-ice verify"):
        read_metadata_json(str(forged.file))


def test_a_file_that_snapshots_share_is_opened_once(forged, monkeypatch):
    for n in range(40, 50, 2):
        forged.commit("append", [forged.new_file(orders([n]))])
    opened, real_open = Counter(), storage.Storage.open
    monkeypatch.setattr(storage.Storage, "open", lambda self, path: opened.update([path]) or real_open(self, path))
    assert forged.verify(all_snapshots=True).rows == 25
    assert Counter(path.rpartition(".")[2] for path in opened) == {"avro": 14, "parquet": 9, "json": 4}
    assert set(opened.values()) == {1}


def test_worker_processes_find_what_one_process_finds(forged, monkeypatch):
    forged.commit(
        "delete",
        [forged.equality_deletes({("id", 1): [2]}), forged.position_deletes([(forged.data()["file_path"], 9)])],
    )
    alone, calls, real_call = forged.verify(), [], workers._Process.call
    monkeypatch.setattr("spark_ice.verify.scan.inventory._ENTRIES_PER_PROCESS", 1)
    monkeypatch.setattr("spark_ice.verify.data.contents._BYTES_PER_PROCESS", 1)
    monkeypatch.setattr(
        workers._Process,
        "call",
        lambda self, request, seconds: calls.append(request[0].__name__) or real_call(self, request, seconds),
    )
    assert forged.verify(workers=2) == alone
    assert Counter(calls) == {"scan_manifest": 3, "scan_file": 7}


def test_a_flood_of_findings_is_counted_not_listed(forged):
    record = forged.data()
    forged.commit("append", [record | {"file_path": f"{record['file_path']}.{n}"} for n in range(1500)])
    errors = forged.verify("files").errors
    assert (len(errors), errors[-1].message) == (1001, "500 more of this kind are not listed")


def test_no_iceberg_library_and_no_spark_is_loaded(forged):
    script = "import sys; from spark_ice.verify import verify\n"
    script += "assert verify(sys.argv[1], depth='rows').ok; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script, forged.root], check=True, capture_output=True, text=True
    ).stdout
    assert not {"pyiceberg", "pyspark", "py4j", "spark_ice.config"} & set(modules.split())


def test_a_store_that_refuses_is_never_taken_for_damage(forged):
    class Refuse(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

        do_GET = do_HEAD

    with ThreadingHTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        keys = {"s3.access-key-id": "a", "s3.secret-access-key": "very-secret", "client.region": "us-east-1"}
        properties = {"s3.endpoint": f"http://127.0.0.1:{server.server_port}", **keys}
        try:
            report = forged.verify(io_properties=properties, remap={f"{forged.location}/data": "s3://lake/data"})
            with pytest.raises(ServiceError, match="Nothing was checked"):
                verify("s3://lake/orders", io_properties=properties)
        finally:
            server.shutdown()
    assert (report.ok, report.rows, "very-secret" in str(report.to_dict())) == (True, None, False)
    assert len({gap.path for gap in report.not_checked if "ACCESS_DENIED" in gap.reason}) == 4


@pytest.fixture
def s3(monkeypatch):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    import boto3

    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    for key, value in {
        "EC2_METADATA_DISABLED": "true",
        "ACCESS_KEY_ID": "a",
        "SECRET_ACCESS_KEY": "b",
        "REGION": "us-east-1",
    }.items():
        monkeypatch.setenv(f"AWS_{key}", value)
    client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1")
    client.create_bucket(Bucket="lake")
    yield (
        client,
        {"s3.endpoint": endpoint, "s3.access-key-id": "a", "s3.secret-access-key": "b", "client.region": "us-east-1"},
    )
    server.stop()


def test_a_table_on_s3_is_verified_in_place_and_as_a_copy(s3, tmp_path, original_orders):
    client, properties = s3
    table = write_orders(
        open_catalog(
            tmp_path, warehouse="s3://lake/w", **properties, **{"py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO"}
        )
    )
    local = Forged(original_orders, tmp_path / "copy")
    for target in (table.metadata_location, table.location().replace("s3:", "s3a:") + "/"):
        report = verify(target, depth="rows", io_properties=properties)
        assert (report.verdict, report.checksum) == ("sound", local.verify().checksum)
    assert read_metadata_json(table.metadata_location, properties)["location"] == table.location()

    local.commit("append", [local.new_file(orders([40]), "orc"), local.new_file(orders([42]), "avro")])
    for path in (path for path in local.root.rglob("*") if path.is_file()):
        client.put_object(Bucket="lake", Key=f"moved/{path.relative_to(local.root)}", Body=path.read_bytes())
    assert verify("s3://lake/moved", depth="rows", io_properties={"s3.endpoint": properties["s3.endpoint"]}).rows == 22
    lost = f"moved/{local.last_added.relative_to(local.root)}"
    client.delete_object(Bucket="lake", Key=lost)
    client.put_object(Bucket="lake", Key="moved/data/stray", Body=b"")
    report = verify("s3://lake/moved", depth="rows", io_properties=properties)
    assert [(f.rule, f.path) for f in report.findings if f.rule.startswith("F-")] == [
        ("F-EXISTS", f"s3://lake/{lost}"),
        ("F-ORPHAN", "s3://lake/moved/data/stray"),
    ]
