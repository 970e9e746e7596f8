"""Which of the workspace's crates may depend on which."""

import json
import subprocess

import pytest

from harness.house import REPOSITORY

# A bridge is an ordinary client: it can do nothing that anyone else's program could not.
ALLOWED = {
    "turnhouse-acp": {"turnhouse-client", "turnhouse-protocol"},
    "turnhouse-gateway": {"turnhouse-client", "turnhouse-protocol"},
}


@pytest.mark.parametrize("crate", ALLOWED)
def test_a_crate_depends_only_on_what_it_is_allowed(crate):
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    packages = json.loads(subprocess.check_output(command, cwd=REPOSITORY))["packages"]
    needs = {each["name"]: {need["name"] for need in each["dependencies"]} for each in packages}
    assert needs[crate] & needs.keys() <= ALLOWED[crate]
