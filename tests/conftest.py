import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from rlzoo import cli, runtime

runtime.import_tensorflow()
runtime.use_threads(1)
settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def command(capfd):
    """Runs the command line in this process. Gives its exit status, output and errors."""

    def run(*arguments):
        capfd.readouterr()
        try:
            status = cli.main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def spawn():
    """Starts the command line as a process of its own, which can import the tests' toys."""
    processes = []

    def start(*arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        env = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
        line = [sys.executable, "-m", "rlzoo", *map(str, arguments)]
        processes.append(subprocess.Popen(line, env=env, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
