import pytest

from tuner.db.store import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "tuner.db")
