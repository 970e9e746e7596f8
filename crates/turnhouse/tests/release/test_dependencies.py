"""Which of the workspace's crates may depend on which."""

import json
import subprocess

import pytest

from harness.house import REPOSITORY

ALLOWED = {
    # A bridge is an ordinary client: it can do nothing that anyone else's program could not.
    "acp": {"client", "protocol"},
    "gateway": {"client", "protocol"},
    "console": {"client", "protocol"},
    "protocol": set(),
    # A worker is one too. Of the gate, it has only the patterns that its config is written in.
    "jobs": {"client", "gate", "home", "process", "protocol", "team"},
    "team": {"gate", "home"},
    "gate": {"home", "protocol"},
    "index": {"capture", "gate", "home", "protocol"},
    "capture": {"home", "protocol"},
    "telemetry": {"gate", "protocol"},
    "undo": {"home"},
    "egress": {"gate", "process", "protocol"},
    "store": {"gate", "home", "protocol", "settings"},
    # It knows no tool by name, and no agents, SQL or sessions.
    "engine": {
        "capture",
        "catalogue",
        "gate",
        "home",
        "host",
        "protocol",
        "settings",
        "telemetry",
        "workspace",
    },
}


@pytest.mark.parametrize("crate", ALLOWED)
def test_a_crate_depends_only_on_what_it_is_allowed(crate):
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    packages = json.loads(subprocess.check_output(command, cwd=REPOSITORY))["packages"]
    [package] = (each for each in packages if each["name"] == f"turnhouse-{crate}")
    ours = {need["name"] for need in package["dependencies"] if "path" in need}
    assert {name.removeprefix("turnhouse-") for name in ours} <= ALLOWED[crate]


def test_the_consoles_libraries_are_their_makers_own_builds():
    subprocess.run([REPOSITORY / "scripts/vendor-libraries", "--check"], check=True)
