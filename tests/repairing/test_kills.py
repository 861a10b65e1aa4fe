"""A repair on a local disk is stopped at each of its steps, or killed with its JVM, and a rerun finishes it."""

import pytest

from tests.repairing.ordeal import Ordeal
from tests.repairing.victim import run_killed, stop_at_each_step
from tests.repairing.wrecking import contents, local, overwrite

pytestmark = pytest.mark.heavy


class Disk:
    write = staticmethod(overwrite)

    def read(self, location):
        return local(location).read_bytes()

    def delete(self, location):
        local(location).unlink()

    def list(self, folder):
        return list(map(str, contents(folder)))


def test_a_rerun_finishes_a_repair_that_stopped_at_any_step(lake, shop, tmp_path):
    steps = stop_at_each_step(lambda step: Ordeal(lake, f"{shop}.orders{step}", Disk(), tmp_path / str(step)))
    assert steps == 18  # two for each of eight files, and two commits


@pytest.mark.process
@pytest.mark.parametrize(
    "step", [2, 10, 13], ids=["within the metadata file", "after the commit", "within a data file"]
)
def test_a_rerun_finishes_a_killed_repair(lake, warehouse, shop, tmp_path, step):
    ordeal = Ordeal(lake, f"{shop}.orders", Disk(), tmp_path)
    assert run_killed(ordeal.table.name, step, ordeal.copy, "--warehouse", warehouse)
    ordeal.assert_a_rerun_finishes()
