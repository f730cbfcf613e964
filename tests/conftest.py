import os
from pathlib import Path

import pytest

from outerbound import _core


@pytest.fixture(params=_core.instruction_sets())
def instruction_set(request):
    before = _core.instruction_set()
    _core.use_instruction_set(request.param)
    yield
    _core.use_instruction_set(before)


@pytest.fixture(scope="session")
def data():
    """The folder of real networks and data. Without it a test skips, except in CI."""
    folder = os.environ.get("OUTERBOUND_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder).resolve()
    if os.environ.get("CI") and folder:
        pytest.fail(f"OUTERBOUND_DATA={folder} is not a folder")
    pytest.skip("set OUTERBOUND_DATA to test on real networks")
