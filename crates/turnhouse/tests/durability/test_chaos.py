"""A short round of `scripts/chaos`, which holds the checks."""

import subprocess
import sys

from harness import BINARY
from harness.house import REPOSITORY


def test_a_round_with_every_kind_of_fault_and_turn_leaves_all_in_order():
    command = [sys.executable, REPOSITORY / "scripts/chaos", "1", "--kills=2", "--binary", BINARY]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, ""), ran.stdout
    assert "2  kill the daemon\n" in ran.stdout
