import dataclasses
import json
import pkgutil

import pytest

import spark_ice as ice
from spark_ice.records.model import Record


@dataclasses.dataclass(frozen=True)
class First(Record):
    name: str
    age_s: int


@dataclasses.dataclass(frozen=True)
class Third(Record):
    UPGRADES = (
        lambda old: {"name": old["name"], "age_ms": old["age_s"] * 1000},
        lambda old: {"names": [old["name"]], "age_ms": old["age_ms"]},
    )
    names: tuple[str, ...]
    age_ms: int
    note: str = ""


def test_a_record_reads_each_of_its_older_versions_and_writes_the_newest():
    texts = [First("a", 2).text(), '{"v":2,"name":"a","age_ms":2000}', '{"v":3,"names":["a"],"age_ms":2000}']
    assert {Third.parse(text, "It") for text in texts} == {Third(("a",), 2000)}
    assert json.loads(Third(("a",), 2000).text()) == {"v": 3, "names": ["a"], "age_ms": 2000, "note": ""}


def test_a_position_without_a_version_is_of_the_first():
    assert First("a", 2).to_value() == {"name": "a", "age_s": 2}
    upgraded = Third.from_value(First("a", 2).to_value(), "It")
    assert upgraded.to_value()["v"] == 3 and Third.from_value(upgraded.to_value(), "It") == Third(("a",), 2000)


def test_a_field_of_a_later_release_is_passed_over_and_its_version_refused():
    assert First.parse('{"v":1,"name":"a","age_s":2,"colour":"red"}', "It") == First("a", 2)
    with pytest.raises(ice.ConfigError, match="version 3, and this release reads up to 1. Upgrade"):
        First.parse(Third(("a",), 2000).text(), "It")


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"v":"1"}', '{"v":0}', '{"v":1}', '{"v":1,"name":"a","age_s":[]}'])
@pytest.mark.parametrize("model", [First, Third])
def test_damage_is_named(model, text):
    with pytest.raises(ice.ConfigError, match="^The table property k is damaged"):
        model.find({"k": text}, "k")


def test_every_kind_of_record_has_a_model_that_refuses_what_is_not_one():
    for module in pkgutil.walk_packages(ice.__path__, "spark_ice."):
        if module.name != "spark_ice.airflow":  # it needs Airflow
            pkgutil.resolve_name(module.name)
    models = [model for model in Record.__subclasses__() if model.__module__.startswith("spark_ice")]
    assert len(models) >= 14
    for model in models:
        with pytest.raises(ice.ConfigError, match="Upgrade spark-ice"):
            model.parse(json.dumps({"v": model.format_version() + 1}), "It")
        if dataclasses.is_dataclass(model) and (fields := dataclasses.fields(model)):
            with pytest.raises(ice.ConfigError):
                model.parse(json.dumps({"v": 1, **{field.name: [[[]]] for field in fields}}), "It")
