import json
from dataclasses import dataclass

import pytest

from tests.scripted import ScriptedDevice
from tuner.cli.app import main


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def refusal(self):
        """The one line that bad input gets."""
        [line] = self.err.splitlines()
        assert (self.status, self.out, line[:7]) == (2, "", "error: ")
        return line


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_DB", str(tmp_path / "tuner.db"))
    return tmp_path / "tuner.db"


@pytest.fixture
def tuner(db, capsys, monkeypatch):
    """Runs the command line in this process, as into a pipe of 80 columns with no GPU."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    return lambda *words: Ran(main([str(word) for word in words]), *capsys.readouterr())


@pytest.fixture
def script(monkeypatch):
    """Has sweeps run on a scripted device."""

    def install(*args, **kwargs):
        device = ScriptedDevice(*args, **kwargs)
        monkeypatch.setattr("tuner.devices.open_device", lambda *where: device)
        return device

    return install
