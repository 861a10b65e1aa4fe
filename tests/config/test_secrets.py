from __future__ import annotations

import json
import traceback
from pathlib import Path

import pytest

from spark_ice import config
from spark_ice.config.secrets import hide
from spark_ice.errors import ConfigError
from spark_ice.launch.setup_errors import redact, remember_secrets
from spark_ice.streaming import KafkaSource


def profile_full_of_secrets() -> config.Profile:
    s3 = config.S3(access_key_id="SECRET-1", secret_access_key="SECRET-2", session_token="SECRET-3")
    catalogs = {
        "a": config.JdbcCatalog(uri="jdbc:postgresql://h/d?password=SECRET-4", warehouse="s3://b/w", s3=s3),
        "b": config.JdbcCatalog(uri="jdbc:mysql://h/d", warehouse="w", user="u", password="SECRET-5 @/"),
        "c": config.RestCatalog(uri="http://u:SECRET-6@h", client_id="id", client_secret="SECRET-7"),
        "d": config.RestCatalog(
            uri="http://h",
            token="SECRET-8",
            azure=config.Azure(account="x", sas_token="SECRET-9"),
            properties={"header.Authorization": "Bearer SECRET-10"},
            hadoop={"fs.azure.account.key.x": "SECRET-11"},
        ),
    }
    jars = config.Jars(repository_password="SECRET-12")
    return config.Profile(catalogs=catalogs, jars=jars, spark={"spark.ssl.keyPassword": "SECRET-13"})


def test_no_secret_is_in_a_repr_or_survives_redaction():
    profile = profile_full_of_secrets()
    assert "SECRET" not in repr(profile) + str(profile)
    assert "SECRET" not in redact(" ".join(f"SECRET-{n}" + " @/" * (n == 5) for n in range(1, 14)))
    assert "SECRET" not in redact(str([config.pyiceberg_properties(profile, name) for name in profile.catalogs]))


@pytest.mark.parametrize("line", ['pasword = "hunter-22"', "password = hunter-22", 'password = ["hunter-22"]'])
def test_a_mistake_beside_a_password_does_not_show_it(line):
    Path("spark-ice.toml").write_text(
        f'[profiles.p.catalogs.c]\ntype = "jdbc"\nuri = "jdbc:sqlite:c"\nwarehouse = "w"\n{line}'
    )
    with pytest.raises(ConfigError) as caught:
        config.load_profile()
    assert "hunter" not in "".join(traceback.format_exception(caught.value))


def test_a_secret_goes_from_a_json_log_line_too():
    remember_secrets({"password": 'grüß"dich\\'})
    assert redact(json.dumps({"message": 'not grüß"dich\\'})) == '{"message": "not ***"}'


def test_passwords_in_uris_go_even_if_never_seen():
    text = "at postgresql://me:p%40ss@db:5432/x and jdbc:mysql://db/x?user=me&password=abc&ssl=true and s3://b/k@1"
    assert redact(text) == text.replace("p%40ss", "***").replace("abc", "***")


def test_an_adopted_sessions_secrets_go_and_its_other_settings_stay():
    remember_secrets(
        {
            "spark.sql.catalog.secrets.warehouse": "s3://lake/path",
            "spark.sql.catalog.secrets.jdbc.password": "ice",
            "spark.sql.catalog.x.token-refresh-enabled": "true",
            "spark.hadoop.fs.s3a.aws.credentials.provider": "a.Provider",
        }
    )
    assert redact("s3://lake/path true a.Provider iceberg 'ice'") == "s3://lake/path true a.Provider iceberg '***'"


@pytest.mark.parametrize(
    "key",
    [
        "kafka.ssl.keystore.key",
        "kafka.ssl.key.pem",
        "tls.key",
        "kafka.sasl.oauthbearer.assertion.key.passphrase",
        "schema.registry.basic.auth.user.info",
        "gcs.encryption-key",
        "gcs.decryption-key",
    ],
)
def test_key_material_is_masked_by_its_name(key):
    source = KafkaSource(bootstrap_servers="broker:9092", topics="t", options={key: "MIIEvQIBADAN"})
    assert "MIIE" not in repr(source) + redact("bad key MIIEvQIBADAN")


def test_a_private_key_is_masked_under_any_name_and_what_only_points_at_one_is_not():
    pem = "-----BEGIN EC PRIVATE KEY-----\nMIIEvQ\n-----END EC PRIVATE KEY-----"
    plain = {"kafka.ssl.keystore.location": "/a.jks", "ssl.key.location": "/a.pem", "kafka.ssl.keystore.type": "PEM"}
    assert hide({"identity": pem, **plain}) == {"identity": "***", **plain}
    assert redact(json.dumps([pem])) == '["***"]'
