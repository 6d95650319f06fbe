import pytest


@pytest.fixture(autouse=True)
def private_store(tmp_path, monkeypatch):
    """No test may reach the store of whoever runs it."""
    monkeypatch.setenv("TUNER_DB", str(tmp_path / "default.db"))
