import pytest

from tests.soak.faults import ROUND
from tests.soak.stack import Stack
from tests.soak.supervisor import Soak

pytestmark = [pytest.mark.stack, pytest.mark.process, pytest.mark.heavy]


@pytest.mark.timeout(2400)
def test_every_table_and_answer_is_right_after_one_round_of_faults(tmp_path):
    with Stack(tmp_path) as stack:
        soak = Soak(stack, faults=len(ROUND), seed=1)
        assert soak.run() == []
    assert {kind for kind, _ in soak.faults.hits} == set(ROUND)
    assert set(soak.readers.right) == set(soak.tables.questions)
    assert soak.witness.gone == {0}
