"""Running the command in tests."""

import csv
import json
import subprocess
import sys
import time

from outerbound import cli


class Command:
    """Runs `outerbound ...` in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line, status=0):
        self.capsys.readouterr()
        assert cli.run(line.split()) == status, self.capsys.readouterr().err
        return self.capsys.readouterr()

    def json(self, line):
        return [json.loads(text) for text in self(f"{line} --json").out.splitlines()]

    def refusal(self, line):
        printed = self(line, status=2)
        assert printed.out == ""
        assert printed.err.startswith("error: ")
        assert printed.err.count("\n") == 1
        return printed.err


def start(line, **options):
    arguments = [sys.executable, "-m", "outerbound", *line.split()]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def has_rows(path):
    return path.exists() and path.read_bytes().count(b"\n") > 1


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
