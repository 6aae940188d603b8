import pytest

from tests.unit.taskfiles.support import make_alloc


@pytest.fixture
def alloc(tmp_path):
    return make_alloc(tmp_path / "allocation")


@pytest.fixture
def outside(tmp_path):
    """A directory beside the allocation. The test fails if anything in it changes."""
    directory = tmp_path / "outside"
    directory.mkdir()
    (directory / "file").write_text("host")
    yield directory
    assert {path.name: path.read_text() for path in directory.iterdir()} == {"file": "host"}
