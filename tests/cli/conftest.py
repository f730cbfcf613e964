import pytest

from commands import Command
from outerbound import demo


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, which holds model.onnx and data.npz."""
    demo.save(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(folder, capsys):
    return Command(capsys)
