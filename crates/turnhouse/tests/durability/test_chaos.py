"""Short rounds of `scripts/chaos`, which holds the checks."""

import re
import subprocess
import sys

from harness import BINARY
from harness.house import REPOSITORY


def chaos(option):
    command = [sys.executable, REPOSITORY / "scripts/chaos", "1", option, "--binary", BINARY]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, ""), ran.stdout
    return ran.stdout


def test_a_round_with_every_kind_of_fault_and_turn_leaves_all_in_order():
    assert "2  kill the daemon\n" in chaos("--kills=2")


def test_power_cuts_lose_nothing_that_was_acknowledged_or_acted_on():
    report = chaos("--power-cuts=8")
    assert "8  cut the power\n" in report
    assert re.search(r"[1-9]\d*  writes discarded\n", report), report
