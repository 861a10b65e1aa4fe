import pytest

from tests.soak.supervisor import FAULTS, Soak
from tests.stack.services import Kafka, MinIO, PostgreSQL

pytestmark = [pytest.mark.stack, pytest.mark.process, pytest.mark.heavy]


def test_every_table_is_right_after_one_round_of_each_fault(tmp_path):
    with MinIO(tmp_path / "s3") as store, PostgreSQL(tmp_path / "db") as postgres, Kafka(tmp_path / "k") as kafka:
        soak = Soak(tmp_path, store, postgres, kafka, seed=1)
        assert soak.run(len(FAULTS)) == []
    assert set(soak.faults) == set(FAULTS)
    assert soak.witness.snapshots
