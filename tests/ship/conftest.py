import pytest
from shipyard import Job, Yard


@pytest.fixture(scope="session")
def yard(tmp_path_factory):
    return Yard(tmp_path_factory.mktemp("yard"))


@pytest.fixture
def job(yard, tmp_path):
    return Job(yard, tmp_path)
