from pathlib import Path

import pytest

from tests.verify.forge import Forged, open_catalog, write_orders


@pytest.fixture(scope="session")
def original_orders(tmp_path_factory):
    table = write_orders(open_catalog(tmp_path_factory.mktemp("original")))
    return Path(table.location().removeprefix("file://"))


@pytest.fixture
def forged(original_orders, tmp_path):
    """A table of 20 rows in four files and two snapshots, for one test to damage."""
    return Forged(original_orders, tmp_path / "copy")


@pytest.fixture
def python_catalog(tmp_path):
    return open_catalog(tmp_path)
