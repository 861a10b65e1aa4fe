from __future__ import annotations

from pathlib import Path

import pytest

from spark_ice.config import S3, JdbcCatalog, Profile, load_profile, read_toml
from spark_ice.errors import ConfigError, UsageError

TWO = """
[profiles.dev.catalogs.lake]
type = "hadoop"
warehouse = "data"

[profiles.prod.catalogs.lake]
type = "jdbc"
uri = "jdbc:postgresql://127.0.0.1/ice"
password = "${PROD_PASSWORD}"
warehouse = "s3://b/w"
"""
LAKE = "[profiles.p.catalogs.lake]\n"
HADOOP = LAKE + 'type = "hadoop"\nwarehouse = "s3a://b/w"\n'
JDBC = LAKE + 'type = "jdbc"\nwarehouse = "s3://b/w"\n'


def write(text: str, path: str = "spark-ice.toml") -> Path:
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
    return Path(path).absolute()


def test_without_a_file_the_lake_is_embedded_and_nothing_is_created(tmp_path):
    settings = load_profile().spark_settings()
    assert settings["spark.sql.defaultCatalog"] == "local"
    assert settings["spark.sql.catalog.local.uri"] == f"jdbc:sqlite:{tmp_path}/lake/catalog.db"
    assert settings["spark.sql.catalog.local.jdbc.schema-version"] == "V1"
    assert settings["spark.sql.catalog.local.jdbc.busy_timeout"] == "30000"
    assert settings["spark.sql.catalog.local.cache-enabled"] == "false"
    assert not list(tmp_path.iterdir())


def test_a_name_beats_the_environment_which_beats_the_files_default(monkeypatch):
    write('default_profile = "dev"' + TWO)
    assert load_profile().name == "dev"  # prod's variable is not set, and need not be.
    monkeypatch.setenv("PROD_PASSWORD", "hunter-22")
    monkeypatch.setenv("SPARK_ICE_PROFILE", "prod")
    assert load_profile().catalogs["lake"].password == "hunter-22"
    assert load_profile("dev").name == "dev"
    assert load_profile(warehouse="x").name == "embedded"


def test_the_file_is_found_in_conf_then_the_working_folder_then_by_variable(monkeypatch):
    write(HADOOP.replace(".p.", ".one."), "conf/spark-ice.toml")
    assert load_profile().name == "one"
    write(HADOOP.replace(".p.", ".two."))
    assert load_profile().name == "two"
    monkeypatch.setenv("SPARK_ICE_CONFIG", str(write(HADOOP.replace(".p.", ".three."), "other.toml")))
    assert load_profile().name == "three"


def test_a_profile_that_is_asked_for_never_falls_back_to_the_embedded_lake(monkeypatch):
    with pytest.raises(ConfigError, match="no spark-ice.toml"):
        load_profile("prod")
    with pytest.raises(UsageError, match="not both"):
        load_profile("prod", warehouse="data")
    write(TWO)
    with pytest.raises(ConfigError, match="Did you mean 'prod'"):
        load_profile("prd")
    with pytest.raises(ConfigError, match=r"several profiles \(dev, prod\)"):
        load_profile()
    monkeypatch.setenv("SPARK_ICE_CONFIG", "gone.toml")
    with pytest.raises(ConfigError, match="gone.toml, which does not exist"):
        load_profile()


def test_paths_and_secret_files_start_at_the_files_folder(tmp_path):
    write("p@ss w0rd\r\n", "conf/password")
    write(LAKE + 'type="jdbc"\nuri="jdbc:sqlite:c.db"\nwarehouse="w"\npassword="${file:password}"', "conf/x.toml")
    catalog = load_profile(path="conf/x.toml").catalogs["lake"]
    assert (catalog.uri, catalog.warehouse) == (f"jdbc:sqlite:{tmp_path}/conf/c.db", f"file://{tmp_path}/conf/w")
    assert catalog.password == "p@ss w0rd"


def test_raw_settings_pass_through_in_any_toml_spelling():
    write(
        HADOOP + 'properties = { "a.b" = 1, c.d = true, e = "$${kept}" }\n'
        '[profiles.p.spark]\nspark.sql.shuffle.partitions = 7\n"spark.x" = "${spark.y}"\n"spark.sql.extensions" = "X"'
    )
    settings = load_profile().spark_settings()
    assert [settings[f"spark.sql.catalog.lake.{key}"] for key in ("a.b", "c.d", "e")] == ["1", "true", "${kept}"]
    assert (settings["spark.sql.shuffle.partitions"], settings["spark.x"]) == ("7", "${spark.y}")
    assert settings["spark.sql.extensions"].endswith("IcebergSparkSessionExtensions,X")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_saved_on_windows_reads_the_same(encoding, newline):
    text = TWO + 'user = """Zoë\nsecond line"""\n'
    Path("windows.toml").write_bytes(text.replace("\n", newline).encode(encoding))
    assert read_toml("windows.toml") == read_toml(write(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LAKE + 'type = "hadoop"\nwarehose = "w"', "catalogs.lake.warehose: unknown key. Did you mean 'warehouse'?"),
        (HADOOP + 's3 = { access-key-id = "a" }', "lake.s3.access-key-id: unknown key. Did you mean 'access_key_id'?"),
        (LAKE + 'type = "hvie"', "catalogs.lake: 'type' can't be 'hvie'. Did you mean 'hive'?"),
        (LAKE + 'uri = "x"', "catalogs.lake: the key 'type' is required"),
        (LAKE + 'type = "hadoop"', "catalogs.lake.warehouse: this key is required"),
        (HADOOP + 'cache = "perhaps"', "catalogs.lake.cache: write true or false"),
        (JDBC + 'uri = "jdbc:sqlite:c"\npassword = 1234', "lake.password: write text in quotes"),
        (JDBC + 'uri = "jdbc:sqlite:c"\nuser = "${NOBODY}"', "lake.user: the environment variable NOBODY is not set"),
        (JDBC + 'uri = "jdbc:sqlite:c"\nuser = "${file:gone}"', "lake.user: the file gone can't be read"),
        (JDBC + 'uri = "postgresql://h/d"', "lake.uri: write a JDBC URI"),
        (JDBC + 'uri = "jdbc:sqlite::memory:"', "Name a file"),
        (JDBC + 'uri = "jdbc:postgresql://h/d"\nssl = "required"', "Did you mean 'require'?"),
        (HADOOP + 's3 = { endpoint = "minio:9000" }', "s3.endpoint: write a URL that starts with http"),
        (HADOOP + 's3 = { access_key_id = "a" }', "lake.s3: give both access_key_id and secret_access_key"),
        (LAKE + 'type = "hadoop"\nwarehouse = "s3:/b"', "Write it as s3://NAME/path"),
        (LAKE + 'type = "hive"\nuri = "host:9083"', "thrift://host:9083"),
        (LAKE + 'type = "hive"', "no hive-site.xml names a metastore"),
        ('[profiles.p]\ndefault_catalog = "lkae"\n' + HADOOP, "Did you mean 'lake'?"),
        (HADOOP + '[profiles.p.spark]\n"sql.ansi.enabled" = true', "Did you mean 'spark.sql.ansi.enabled'?"),
        (HADOOP + '[profiles.p.jars]\npackages = "a:b:1"', "jars.packages: write a list"),
        (HADOOP + '[profiles.p.jars]\npackages = ["a:b"]', "Write group:artifact:version"),
        (HADOOP + '[profiles.p.jars]\niceberg_version = "1.9.2"', "1.10.0 or later"),
        (HADOOP.replace("profiles", "profile"), "profile: unknown key. Did you mean 'profiles'?"),
        ("version = 2\n" + HADOOP, "reads version = 1, not 2"),
        ("", "has no profile"),
        (LAKE + "type = hadoop", "(at line 2, column 8). A line is a [table] or key = value, with text in quotes"),
        (LAKE + 'warehouse = "C:\\lake"', "single quotes"),
        (LAKE + "type = \u201chadoop\u201d", "curly quotes"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(text, expected):
    write(text + "\n")
    with pytest.raises(ConfigError) as caught:
        load_profile()
    assert str(caught.value).startswith("spark-ice.toml")
    assert expected in str(caught.value)
    assert "\n" not in str(caught.value), "one mistake should be one problem"


def test_python_objects_equal_the_file_and_fail_in_the_same_way():
    write(JDBC + 'uri = "jdbc:postgresql://h/d"\ns3 = { region = "eu-west-1" }')
    catalog = JdbcCatalog(uri="jdbc:postgresql://h/d", warehouse="s3://b/w", s3=S3(region="eu-west-1"))
    profile = Profile(name="p", catalogs={"lake": catalog})
    assert load_profile(profile) is profile
    assert load_profile() == profile
    with pytest.raises(ConfigError, match="S3 has no option 'regoin'. Did you mean 'region'"):
        S3(regoin="x")


@pytest.mark.parametrize(
    ("folder", "expected"),
    [("a?b", "holds '?'"), ("a#b", "holds '#'"), ("a%20b", "holds '%'"), ("s3://b/w", "local folder"), ("", "local")],
)
def test_a_folder_that_the_embedded_lake_cannot_use_is_refused(folder, expected):
    with pytest.raises(ConfigError) as caught:
        load_profile(warehouse=folder)
    assert expected in str(caught.value)
