"""Three machines run jobs in waves, and each wave meets one fault."""

import json
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from . import checks
from .cable import Cable
from .machine import Json, Machine, Team

NAMES = ["one", "two", "three"]
WAVE, SLOTS, LEASE_MS = 25, 4, 1500
PAST_THE_LEASE = LEASE_MS / 1000 + 1.5
CONFIG = f"""
[jobs]
lease_ms = {LEASE_MS}
approval = "auto"
workspaces = ["shared"]
[workspaces.shared]
root = "%s"
"""


class Round:
    def __init__(self, binary: Path, seed: int, jobs: int) -> None:
        self.random, self.team = random.Random(seed), Team(binary, NAMES)
        self.shared = self.team.root / "shared"
        self.shared.mkdir()
        self.cables = {name: Cable(self.team.postgres.port) for name in NAMES}
        self.machines = [
            self.team.add(name, cable.through(self.team.urls[name]), CONFIG % self.shared)
            for name, cable in self.cables.items()
        ]
        self.jobs = [self.job(number) for number in range(jobs)]
        # A job makes two calls, so this is enough for half of those that it covers.
        self.budget = sum(job["model"] == checks.METERED for job in self.jobs)
        self.faults: Counter[str] = Counter()
        self.endings: Counter[str] = Counter()

    def job(self, number: int) -> Json:
        """It notes its name in a file. Some wait so long before that, that a lease can run out."""
        command = json.dumps({"command": f"echo job{number} >> effects"})
        before = 2500 if number % WAVE < 3 else self.random.randrange(200)
        after = self.random.randrange(200)
        return {
            "name": f"job{number}",
            "prompt": f"sleep {before} ;; tool shell {command} ;; sleep {after} ;; say done",
            "model": checks.METERED if number % 4 == 3 else "script:mock:default",
            "repeatable": self.random.random() < 0.25,
        }

    def play(self) -> dict[str, list[str]]:
        """Gives what each check has found wrong."""
        budget = f'per = "month"\nmodel = "{checks.METERED}"\ncalls = {self.budget}'
        self.team.govern(f"[[budgets]]\n{budget}\n")
        for machine in self.machines:
            machine.start_worker(SLOTS)
        batches, faults = [], list[Callable[[Machine], None]]()
        for start in range(0, len(self.jobs), WAVE):
            wave = self.jobs[start : start + WAVE]
            batches.append(self.team.admin.submit(wave, "-w", "shared", "--approval=auto")["batch"])
            faults = faults or self.random.sample(self.all_faults(), len(self.all_faults()))
            fault = faults.pop()
            fault(self.victim())
            self.faults[fault.__name__.replace("_", " ")] += 1
            while int(self.team.sql("SELECT count(*) FROM queue")[0]) > SLOTS:
                time.sleep(0.05)
        results = self.team.admin.json("job", "wait", *batches)["results"]
        for machine in self.machines:
            machine.kill_worker()
            machine.run("start")
            machine.run("stop")
        effects = Counter((self.shared / "effects").read_text().split())
        evidence = checks.Evidence(
            self.team, self.machines, self.jobs, results, effects, self.budget
        )
        self.endings = Counter(checks.ending(result) for result in results)
        return checks.all_of(evidence)

    def victim(self) -> Machine:
        """One that runs a slow job, so that the fault has something to break."""
        sql = "SELECT machines.name FROM queue JOIN machines ON machines.id = machine "
        sql += "JOIN jobs ON jobs.id = queue.id WHERE session_id IS NOT NULL "
        sql += "AND title LIKE 'sleep 2500%' ORDER BY jobs.place DESC LIMIT 1"
        while not (names := self.team.sql(sql)) and self.team.sql("SELECT 1 FROM queue LIMIT 1"):
            time.sleep(0.02)
        return self.machines[NAMES.index(names[0]) if names else 0]

    def all_faults(self) -> list[Callable[[Machine], None]]:
        return [
            self.kill_a_worker,
            self.pause_a_worker,
            self.cut_a_link,
            self.crash_the_database,
            self.kill_a_daemon,
        ]

    def kill_a_worker(self, machine: Machine) -> None:
        machine.kill_worker()
        machine.start_worker(SLOTS)

    def pause_a_worker(self, machine: Machine) -> None:
        if machine.worker:
            machine.worker.send_signal(signal.SIGSTOP)
            time.sleep(PAST_THE_LEASE)
            machine.worker.send_signal(signal.SIGCONT)

    def cut_a_link(self, machine: Machine) -> None:
        cable = self.cables[machine.name]
        cable.lose_answers()
        time.sleep(0.4)
        cable.cut()
        time.sleep(self.random.choice([0.1, PAST_THE_LEASE]))
        cable.mend()

    def crash_the_database(self, _: Machine) -> None:
        self.team.postgres.crash()
        time.sleep(self.random.choice([0, PAST_THE_LEASE]))
        self.team.postgres.start()

    def kill_a_daemon(self, machine: Machine) -> None:
        os.kill(machine.json("start", "--on-demand")["pid"], signal.SIGKILL)

    def close(self, keep: bool) -> None:
        self.team.close(keep)
        for cable in self.cables.values():
            cable.close()
