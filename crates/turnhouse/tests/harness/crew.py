"""Houses that run jobs: one by itself, or several as a team on a real PostgreSQL."""

import json
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

from .house import SCRIPT, House, eventually

GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
TRUSTING = 'approval = "auto"\nrepositories = ["*"]\nworkspaces = ["*"]\n'


def git(folder, *args, input=None):
    done = subprocess.run([*GIT, *args], cwd=folder, input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def repository(folder, **files):
    folder.mkdir()
    git(folder, "init", "--initial-branch=main")
    commit(folder, **files)
    return folder


def commit(folder, **files):
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", "change")
    return git(folder, "rev-parse", "HEAD")


class JobHouse(House):
    team = ""

    def configure(self, text="", jobs=""):
        super().configure(f"{text}\n[jobs]\n{jobs}\n{self.team}")

    def submit(self, prompt, *flags):
        model = [] if {"-m", "--after"} & set(flags) else ["-m", SCRIPT]
        [id] = self.json("job", "submit", *model, *flags, prompt)["jobs"]
        return id

    def submit_file(self, jobs, *flags):
        lines = "\n".join(json.dumps(job) for job in jobs)
        return self.json("job", "submit", "-m", SCRIPT, "--file", "-", *flags, input=lines)

    def results(self, *ids):
        done = self.cli("job", "wait", *ids, "--json", code=None)
        assert done.stdout, done.stderr
        results = json.loads(done.stdout)["results"]
        assert done.returncode == any(it["state"] != "completed" for it in results), done.stderr
        return results

    def result(self, prompt, *flags):
        return self.results(self.submit(prompt, *flags))[0]

    def job(self, id):
        return self.json("job", "list", id)["jobs"][0]

    def await_job(self, id, state="running"):
        """Until it has begun, and is in that state."""
        return eventually(
            lambda: (it := self.job(id))["state"] == state and it["session_id"] and it
        )

    def start_worker(self, *flags, **options):
        """Returns once it takes jobs. With no team, that is when any other has stopped."""
        worker = self.spawn("worker", *flags, **options)
        assert "waiting for jobs" in worker.stdout.readline(), worker.stderr.read()
        return worker

    def close(self):
        # A worker would start the daemon again.
        for process in self.processes:
            process.kill()
            process.wait()
        super().close()
        eventually(lambda: not self.has_a_worker())

    def has_a_worker(self):
        """One that started by itself has no parent here, and ends a moment after its daemon."""
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if b"worker\0--on-demand" in (process / "cmdline").read_bytes() and (
                    f"={self.home}\0".encode() in (process / "environ").read_bytes()
                ):
                    return True
        return False


class Crew:
    """A database of its own, with the schema."""

    def __init__(self, postgres, root):
        self.postgres, self.root, self.houses = postgres, root, []
        # Roles belong to the whole server.
        self.suffix = uuid.uuid4().hex[:6]
        self.url = postgres.create(f"team_{self.suffix}")
        self.admin = self.house("admin", self.url)
        self.admin.cli("team", "init")

    def house(self, name, url, config="", jobs=""):
        (self.root / name).mkdir()
        house = JobHouse(self.root / name)
        house.url, house.team = url, f'[team]\ndatabase_url = "{url}"\n'
        house.configure(config, jobs)
        self.houses.append(house)
        return house

    def add(self, name, config="", jobs="", cable=None):
        [login] = self.admin.json("team", "init", "--machine", f"{name}-{self.suffix}")["machines"]
        url = login["database_url"]
        house = self.house(name, cable.through(url) if cable else url, config, jobs)
        house.name = login["name"]
        return house

    def govern(self, policy):
        (self.root / "team.toml").write_text(policy)
        self.admin.cli("team", "policy", self.root / "team.toml")

    def sql(self, statements):
        return self.postgres.sql(self.url, f"SET search_path = turnhouse; {statements}")

    def machine(self, house):
        machines = self.admin.json("team", "status")["machines"]
        return next(each for each in machines if each["name"] == house.name)

    def close(self):
        for house in self.houses:
            house.close()
