import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import spark_ice as ice
from spark_ice.erasing import memory
from tests.erasing.killing import erase_until
from tests.erasing.oracle import ANA, IS_ANA, folder_of, holding, make_people, people, person
from tests.erasing.test_changes import apply
from tests.support import MODES, assert_sound, bag, data_files, hidden, ids

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(3000)]


def test_a_rerun_finishes_an_erasure_that_was_killed_at_any_step(lake, ns, monkeypatch):
    for fatal in itertools.count():
        table = make_people(lake, f"{ns}_{fatal}", **MODES["position-deletes"])
        if erase_until(monkeypatch, table, "id = 7", fatal):
            break
        assert ids(table) in ([1, 2, 3, 4, 5, 7, 8], [1, 2, 3, 4, 5, 8])
        assert_sound(table)
        result = table.erase("id = 7")
        assert result.ok and holding(folder_of(table)) == [], (fatal, str(result))
        assert ids(table) == [1, 2, 3, 4, 5, 8] and not table.stages()
        assert_sound(table)
    assert fatal >= 15


def test_a_file_that_cannot_be_read_in_the_search_for_keys_gives_the_kits_error(lake, spark, ns, monkeypatch):
    table, search = lake.table(f"{ns}.people"), memory.keys_to_block
    apply(table, f"(7, '{ANA}', 'u', 1), (1, 'one', 'u', 2)")

    def in_an_outage(*arguments):
        with hidden(data_files(spark, table)):
            return search(*arguments)

    with monkeypatch.context() as patch, pytest.raises(ice.QueryError, match="does not exist"):
        patch.setattr(memory, "keys_to_block", in_an_outage)
        table.erase(IS_ANA)
    assert table.erase(IS_ANA).ok and ids(table) == [1]


def test_an_erasure_that_is_killed_again_and_again_gets_through_a_pipeline(lake, spark, ns, monkeypatch):
    table, query = lake.table(f"{ns}.people"), f"SELECT email AS who, count(*) AS n FROM {ns}.people GROUP BY 1"
    apply(table, f"(7, '{ANA}', 'u', 1), (1, 'one', 'u', 2), (2, 'two', 'd', 6)", stored_as_scd_type=2)
    lake.materialize(f"{ns}.who", query)
    # Each run gets further, so the kills fall all over the work.
    result = next(filter(None, (erase_until(monkeypatch, table, IS_ANA, fatal) for fatal in itertools.count(3, 3))))
    assert result.ok and holding(folder_of(table)) == [], str(result)
    apply(table, f"(7, '{ANA}', 'u', 1), (2, 'two', 'u', 5), (3, 'three', 'u', 7)", stored_as_scd_type=2)
    assert ids(table.read().where("__END_AT IS NULL")) == [1, 3]
    assert lake.materialize(f"{ns}.who", query).mode == "incremental"
    assert bag(lake.table(f"{ns}.who").read()) == bag(spark.sql(query))


def meanwhile(write, erase):
    """The erasure's result, and how many writes were made beside it."""
    done = threading.Event()

    def writing():
        return sum(
            write(number) is not None
            for number in itertools.takewhile(lambda _: not done.wait(1), itertools.count(100))
        )

    with ThreadPoolExecutor(1) as pool:
        writes = pool.submit(writing)
        try:
            result = erase()
        finally:
            done.set()
        return result, writes.result()


def test_writers_go_on_meanwhile(lake, spark, ns):
    table = make_people(lake, ns, **MODES["deletion-vectors"])

    def write(number):
        spark.sql(f"INSERT INTO {table.name} VALUES {person(-number)}")
        return table.append(people(spark, person(number)))

    result, count = meanwhile(write, lambda: table.erase(IS_ANA))

    assert result.ok and count > 1 and holding(folder_of(table)) == [], str(result)
    new = range(100, 100 + count)
    assert ids(table) == sorted([1, 2, 3, 4, 5, 8, *new, *(-number for number in new)])


def test_changes_go_on_meanwhile(lake, ns):
    table = lake.table(f"{ns}.people")
    apply(table, f"(7, '{ANA}', 'u', 1), (1, 'one', 'u', 2)", stored_as_scd_type=2)

    def write(number):
        return apply(table, f"({number}, 'x', 'u', {number}), (7, '{ANA}', 'u', {number})", stored_as_scd_type=2)

    result, count = meanwhile(write, lambda: table.erase(IS_ANA))

    assert result.ok and count > 0 and holding(folder_of(table)) == [], str(result)
    assert ids(table) == [1, *range(100, 100 + count)]
