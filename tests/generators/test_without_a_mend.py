"""Each generator finds a known fault when its mend is taken out."""

import re

import pytest

from spark_ice.engine import dialect, ordering
from spark_ice.engine.catalyst import filters
from spark_ice.engine.catalyst.inputs import Inputs
from tests.generators import test_pruning, test_settings, test_shortcuts, test_state_machine

pytestmark = pytest.mark.heavy


@pytest.fixture
def draws(monkeypatch):
    def choose(generator, seed, operations):
        monkeypatch.setattr(generator, "SEED", seed)
        monkeypatch.setattr(generator, "OPERATIONS", operations)

    return choose


def test_a_key_that_orcs_bounds_hide(lake, ns, monkeypatch, draws):
    monkeypatch.setattr(ordering, "_PLAIN_TEXT", re.compile(rb"(?s).*"))
    draws(test_shortcuts, 1, 20)
    with pytest.raises(AssertionError, match="SEED=1 .*'orc'(?s:.*)AssertionError") as found:
        test_shortcuts.test_every_shortcut_gives_what_the_model_does(lake, ns)
    print(found.value)


def test_a_nan_that_a_filter_skips(lake, ns, monkeypatch, draws):
    monkeypatch.setattr(filters._Guard, "where", lambda _, text: text)
    draws(test_pruning, 15, 120)
    with pytest.raises(AssertionError, match="SEED=15 .double(?s:.*)AssertionError") as found:
        test_pruning.test_no_filter_or_key_range_hides_a_row(lake, ns)
    print(found.value)


def test_a_rerun_that_reads_a_changed_table(lake, ns, monkeypatch, draws):
    monkeypatch.setattr(Inputs, "change", lambda *_: None)
    draws(test_state_machine, 4, 40)
    with pytest.raises(AssertionError, match="from landing") as found:
        test_state_machine.test_the_tables_always_equal_the_model(lake, ns)
    assert isinstance(found.value.__cause__, AssertionError)
    print(found.value, found.value.__cause__)


def test_a_parser_setting_that_changes_the_kits_sql(lake, spark, ns, tmp_path, monkeypatch, draws):
    monkeypatch.setattr(dialect, "to_fix", lambda _: {})
    draws(test_settings, 1, 90)
    with pytest.raises(AssertionError, match="failed under") as found:
        test_settings.test_every_call_gives_the_models_rows_or_a_reasoned_refusal(lake, spark, ns, tmp_path)
    print(found.value, repr(found.value.__cause__))
