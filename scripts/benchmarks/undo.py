"""What undo adds to a command in a large repository, beside `git status` there."""

import subprocess
import time
from pathlib import Path

from .commands import prompt, session
from .setup import Setup, percentile, report
from .turnhouse import Client, Turnhouse

FILES, RUNS = 50_000, 31
GIT = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]


def fill(root: Path, per_folder: int) -> None:
    for number in range(FILES):
        place = number // per_folder
        folder = root / f"part{place // 500}/module{place // 20}/unit{place}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.txt").write_text(f"line of file {number}\n" * 100)
    (root / ".gitignore").write_text("*.log\nbuild/\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "all"], ["status"]):
        subprocess.run([*GIT, *words], cwd=root, check=True, capture_output=True)


def undo(setup: Setup) -> None:
    for per_folder in (10, 100):
        measure(setup, per_folder)


def measure(setup: Setup, per_folder: int) -> None:
    change = prompt("shell", command="echo more >> part0/module0/unit0/file0.txt")

    def turn(client: Client) -> float:
        id = session(client)
        began = time.perf_counter()
        client.call("turn.run", session_id=id, prompt=change)
        return time.perf_counter() - began

    def status() -> float:
        began = time.perf_counter()
        subprocess.run(["git", "status"], cwd=covered.work, check=True, capture_output=True)
        return time.perf_counter() - began

    with (
        Turnhouse(setup.binary, None) as covered,
        Turnhouse(setup.binary, None, config="[undo]\nenabled = false\n") as bare,
    ):
        fill(covered.work, per_folder)
        bare.settings["cwd"] = str(covered.work)
        on, off = Client(covered), Client(bare)
        first = turn(on)
        runs = [(turn(on), turn(off), status()) for _ in range(RUNS)]
    with_undo, without, git = (percentile(times) * 1e3 for times in zip(*runs, strict=True))
    title = f"undo in 50,000 files, {per_folder} to a folder"
    report(title, "ms", adds=with_undo - without, git_status=git)
    report("the same, the folder's first command", "ms", turn=first * 1e3)
