import json
import os
import subprocess
import sys
import textwrap

import pytest

UKEMI = [sys.executable, "-m", "ukemi"]
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
OFFLINE = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "GOPROXY": "off",
    "GOTOOLCHAIN": "local",
    "CARGO_NET_OFFLINE": "true",
    "PIP_NO_INDEX": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "UV_OFFLINE": "1",
    "npm_config_offline": "true",
    "npm_config_audit": "false",
    "npm_config_update_notifier": "false",
}


class Project:
    """A folder to work in, as a user of `ukemi run` would."""

    def __init__(self, root):
        self.root = root
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("UKEMI_")} | OFFLINE
        self.write({"ukemi.toml": '[policy]\nbackoff = "immediate"\n'})

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def read(self, name):
        return (self.root / name).read_text()

    def call(self, *argv, **options):
        options = {"capture_output": True, "text": True, "env": self.env, "cwd": self.root} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run(argv, check=False, **options)

    def run(self, *arguments, **options):
        return self.call(*UKEMI, "run", "--report", "report.json", *arguments, **options)

    def start(self, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL, "env": self.env, "cwd": self.root} | options
        return subprocess.Popen([*UKEMI, "run", "--report", "report.json", *arguments], **options)

    @property
    def report(self):
        return json.loads(self.read("report.json"))

    @property
    def steps(self):
        return [entry["next_step"] for entry in self.report["recovery"]["attempts"]]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
