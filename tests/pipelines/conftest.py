import pytest

from tests.pipelines.projects import Project


@pytest.fixture
def project(lake, ns, tmp_path):
    return Project(lake, ns, tmp_path)
