"""A wrong call to the profiles, the verifier or the runner is refused in the kit's own words."""

import pytest

from spark_ice import config, runner, verify
from spark_ice.errors import ConfigError, UnknownOption, WrongCall


@pytest.mark.parametrize(
    ("call", "wrong", "meant"),
    [
        (config.S3, "regoin", "region"),
        (config.JdbcCatalog, "warehose", "warehouse"),
        (config.Profile.embedded, "foldr", "folder"),
        (config.load_profile, "warehose", "warehouse"),
        (verify.verify, "dept", "depth"),
        (verify.tree, "limt", "limit"),
        (runner.Job, "retrys", "retries"),
        (runner.Context, "wirte", "write"),
        (runner.load_job, "knd", "kind"),
    ],
)
def test_a_misspelled_keyword_names_the_nearest(call, wrong, meant):
    with pytest.raises(UnknownOption) as caught:
        call(**{wrong: "x"})
    assert (caught.value.option, caught.value.nearest, caught.value.__context__) == (wrong, meant, None)


def test_settings_take_keywords_only_and_check_their_values():
    with pytest.raises(WrongCall, match="keywords only: endpoint, region"):
        config.S3("eu-west-1")
    with pytest.raises(ConfigError, match="S3: path_style: write true or false") as caught:
        config.S3(path_style="sideways")
    assert not isinstance(caught.value, UnknownOption)
