"""Runs every ```python and ```sh block of each page, in order, beside the demo's model and data."""

import os
import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from outerbound import demo

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = ["", ".checker", ".cluster", ".distortions", ".embedding", ".plot", ".sdp", ".torch"]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    """A folder whose `python` and `outerbound` are those under test."""
    folder = tmp_path_factory.mktemp("bin")
    for command, arguments in (("python", ""), ("outerbound", "-m outerbound")):
        (folder / command).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (folder / command).chmod(0o755)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=name)
def test_the_examples_run(page, commands, tmp_path, monkeypatch):
    demo.save(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(commands), prepend=os.pathsep)
    text = page.read_text("utf-8")
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        line = text.count("\n", 0, block.start(2))
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), namespace)  # Tracebacks show the page's lines.
        else:
            done = subprocess.run(["bash", "-euo", "pipefail", "-c", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{name(page)}:{line}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_names_every_export(module):
    named = set(re.findall(r"`(\w+)", (ROOT / "docs/reference.md").read_text("utf-8")))
    assert set(import_module(f"outerbound{module}").__all__) <= named
