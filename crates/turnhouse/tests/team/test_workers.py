"""What only a team's workers do: labels, bounds, and sessions that move."""

import re
import subprocess

from harness import SCRIPT, eventually, script
from harness.crew import TRUSTING, repository

WRITE = ("write", {"path": "note.txt", "content": "hello\n"})


def test_a_job_waits_for_a_worker_with_all_of_its_labels(crew):
    desk, plain, big = crew.admin, crew.add("plain"), crew.add("big", jobs='labels = ["gpu"]')
    plain.start_worker("--label", "gpu")
    labelled = desk.submit("say hi", "--label", "gpu", "--label", "eu")
    assert desk.result("say hi")["machine"] == plain.name
    status = desk.cli("team", "status")
    assert "no worker can take 1 of the queued jobs" in status.stderr
    assert "1 queued, 0 running" in status.stdout and re.search("0 of 4 +gpu", status.stdout)
    big.start_worker("--label", "eu")
    assert desk.results(labelled)[0]["machine"] == big.name


def test_a_follow_up_stays_with_its_machine_and_moves_when_that_is_gone(crew):
    desk, repo = crew.admin, repository(crew.root / "repo", a="one\n")
    home, other = crew.add("home", jobs=TRUSTING + "slots = 1"), crew.add("other", jobs=TRUSTING)
    worker = home.start_worker("--label", "home")
    first = desk.result(script(WRITE, "say otter"), "--approval=auto", "--repo", repo)
    other.start_worker()
    busy = desk.submit("sleep 100000", "--label", "home")
    desk.await_job(busy)
    second = desk.submit("say heron", "--after", first["job_id"])
    assert desk.result("say a later job")["machine"] == other.name
    desk.cli("job", "cancel", busy)
    assert desk.results(second)[0]["session_id"] == first["session_id"]

    worker.terminate(), worker.wait()
    moved = desk.result(script(("shell", {"command": "cat a note.txt"})), "--after", second)
    assert moved["machine"] == other.name and "one\nhello" in moved["text"]
    assert moved["diff"] == first["diff"]
    shown = other.cli("session", "show", moved["session_id"]).stdout
    assert shown.index("otter") < shown.index("heron") < shown.index("cat a note.txt")


def test_a_follow_up_to_a_job_that_was_cut_short_in_a_call_is_told_so(crew):
    desk, home, other = crew.admin, crew.add("home", jobs="lease_ms = 3000"), crew.add("other")
    worker = home.start_worker()
    first = desk.submit(script(WRITE))
    desk.await_job(first, "waiting")
    worker.kill(), other.start_worker()
    result = desk.result("find not known whether this call ran", "--after", first)
    assert result["text"] == "yes" and first in result["notes"][0]


def test_by_default_a_worker_gives_no_repository_no_workspace_and_no_auto(crew):
    runner = crew.add("runner", f'[workspaces.w]\nroot = "{crew.admin.work}"')
    runner.start_worker()
    asked = {
        "repositories": ["--repo", repository(crew.root / "repo")],
        "workspaces": ["-w", "w"],
        "approval": ["--approval=auto"],
    }
    for key, flags in asked.items():
        error = crew.admin.result("say hi", *flags)["error"]
        assert error["code"] == "policy_denied" and f"`{key}` under [jobs]" in error["message"]
    assert runner.audit("provider_intent") == []


def test_a_job_gets_no_more_than_its_workers_config_and_policy_allow(crew):
    desk, allowed = crew.admin, repository(crew.root / "team-a")
    jobs = f'approval = "auto"\nrepositories = ["{crew.root}/team-*"]\nmodels = ["{SCRIPT}"]'
    runner = crew.add("runner", jobs=jobs)
    runner.govern('deny = ["write(secret*)"]')
    runner.start_worker()
    assert desk.result("say hi", "--repo", allowed)["state"] == "completed"
    other = repository(crew.root / "private")
    assert desk.result("hi", "--repo", other)["error"]["code"] == "policy_denied"
    assert desk.result("hi", "-m", "script:mock:dear")["error"]["code"] == "policy_denied"
    child = desk.result(
        script(("agent", {"prompt": "hi", "model": "script:mock:dear"})), "--approval=auto"
    )
    assert "not among the models" in str(child)
    assert {it["model_id"] for it in runner.audit("provider_intent")} == {"default"}
    denied = desk.result(script(("write", {"path": "secret", "content": ""})), "--approval=auto")
    assert (denied["denied_calls"], denied["diff"]) == (1, "")
    outside = desk.result(
        script(("shell", {"command": f"touch {crew.root}/out; cat {runner.home}/config.toml"})),
        "--approval=auto",
    )
    assert not (crew.root / "out").exists() and "database_url" not in outside["text"]


def test_a_job_that_one_worker_cannot_begin_goes_to_another(crew):
    desk, repo = crew.admin, repository(crew.root / "repo")
    able, strict, broken = (
        crew.add(name, jobs=TRUSTING * (name != "strict")) for name in ("able", "strict", "broken")
    )
    worker = able.start_worker("--slots=1", "--label=able")
    busy = desk.submit("sleep 100000", "--label=able")
    desk.await_job(busy)
    strict.start_worker(), broken.start_worker(env={"PATH": "/nowhere"})
    first, second = (
        desk.submit("say hi", "--repo", repo),
        desk.submit("say hi", "--repo", crew.root / "gone"),
    )
    eventually(
        lambda: crew.sql("SELECT count(*) FROM queue WHERE cardinality(declined_by) = 2") == ["2"]
    )
    desk.cli("job", "cancel", busy)
    ends = [(it["state"], it["machine"]) for it in desk.results(first, second)]
    assert ends == [("completed", able.name), ("failed", able.name)]
    desk.cli("team", "retire", able.name)
    assert worker.wait() == 1 and "has been retired" in worker.stderr.read()


def test_a_worker_that_is_made_read_only_runs_its_next_job_so(crew):
    runner = crew.add("runner", jobs=TRUSTING)
    runner.start_worker()
    runner.configure(jobs='approval = "read_only"')
    assert crew.admin.result(script(WRITE))["diff"] == ""
    assert crew.admin.result("hi", "--approval=ask")["error"]["code"] == "policy_denied"


def test_no_key_enters_the_database(crew, openai_mock):
    runner = crew.add("runner")
    password = runner.url.split(":")[2].split("@")[0]
    runner.team = runner.team.replace(password, "${DB}")
    provider = '[providers.lab]\nplugin = "openai"\n'
    provider += f'base_url = "{openai_mock.origin}/v1"\napi_key_env = "LAB"\n'
    runner.configure(provider, TRUSTING)
    runner.env |= {"LAB": "key-of-the-worker", "DB": password, "PLAIN": "plain-value"}
    runner.env["ADMIN_URL"] = "postgres://admin:key-of-the-admin@db.example/team"
    crew.admin.env["LAB"] = "key-of-the-submitter"
    runner.start_worker()
    openai_mock.say("hello")
    assert crew.admin.result("hi", "-m", "openai:lab:tiny:1b")["state"] == "completed"
    crew.admin.result(script(("shell", {"command": "env"})), "--approval=auto")
    eventually(lambda: crew.machine(runner)["records"] == len(runner.audit()))
    dump = subprocess.check_output(
        [crew.postgres.client("pg_dump"), crew.url], env=crew.postgres.env, text=True
    )
    assert "plain-value" in dump and "key-of-the" not in dump and password not in dump
    assert password not in str(runner.audit()) and "key-of-the" not in str(runner.audit())


def test_a_job_under_a_shared_budget_outlasts_a_cut_that_is_shorter_than_its_lease(crew, cable):
    crew.govern('[[budgets]]\nper = "day"\ncalls = 100')
    runner = crew.add("runner", f'[workspaces.w]\nroot = "{crew.admin.work}"', TRUSTING, cable)
    runner.start_worker()
    wait = script(("shell", {"command": "until [ -e go ]; do sleep 0.02; done"}))
    id = crew.admin.submit(wait, "--approval=auto", "-w", "w")
    eventually(lambda: runner.audit("tool"))
    waiting = runner.spawn("job", "watch", id)
    assert "in session" in waiting.stderr.readline()
    cable.cut()
    eventually(lambda: "cannot reach the team's database" in waiting.stderr.readline())
    (crew.admin.work / "go").touch()
    # A call that is no job's waits as long as it will, and is refused.
    runner.cli("run", "-m", SCRIPT, "hi", code=3)
    assert len(runner.audit("provider_intent")) == 1
    cable.mend()
    assert waiting.wait() == 0
    assert [(it["state"], it["attempts"]) for it in crew.admin.results(id)] == [("completed", 1)]
