"""Real `ukemi` processes on one journal."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

JOBS = str(Path(__file__).with_name("jobs.py"))


class Machine:
    def __init__(self, folder, location):
        self.folder, self.env, self.started = folder, os.environ | {"UKEMI_JOURNAL": location}, []

    def start(self, *arguments, **env):
        with (self.folder / f"log{len(self.started)}").open("w") as log:
            command = [sys.executable, *arguments]
            self.started.append(subprocess.Popen(command, cwd=self.folder, env=self.env | env, stdout=log, stderr=log))
        return self.started[-1]

    def worker(self, *options, module=JOBS, **env):
        return self.start("-m", "ukemi", "worker", module, *options, **env)

    def log(self, process):
        return (self.folder / f"log{self.started.index(process)}").read_text()

    def ukemi(self, *arguments):
        command = [sys.executable, "-m", "ukemi", *arguments]
        return subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)

    def json(self, *arguments):
        return json.loads(self.ukemi(*arguments, "--json").stdout)

    def lines(self, name):
        """What `jobs.note` has written."""
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []


@contextmanager
def machine_in(folder, location):
    machine = Machine(folder, location)
    try:
        yield machine
    finally:
        for process in machine.started:
            process.kill()
            process.wait()
            print(machine.log(process))
