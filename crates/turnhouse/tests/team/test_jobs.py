"""Jobs. Each test with a `desk` runs twice: on one machine with no database, and in a team."""

import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness import SCRIPT, eventually, is_alive, of_type, script
from harness.crew import commit, git, repository
from harness.screen import Screen

PRICED = f'[prices."{SCRIPT}"]\ninput = 1000\noutput = 1000\n'
WRITE = ("write", {"path": "note.txt", "content": "hello\n"})
LONG = "sleep 100000"


def shell(command):
    return script(("shell", {"command": command}))


def test_a_file_of_jobs_gives_a_line_for_each_with_its_diff_and_cost(desk):
    desk.staff(PRICED)
    jobs = [
        {"id": n, "prompt": script(("write", {"path": "f", "content": f"{n}\n"}))}
        for n in range(12)
    ]
    queued = desk.submit_file([*jobs, {"name": "bad", "prompt": "err no"}], "--approval", "auto")
    done = desk.cli("job", "wait", queued["batch"], code=1)
    results = {it["name"]: it for it in map(json.loads, done.stdout.splitlines())}
    assert sorted(it["job_id"] for it in results.values()) == sorted(queued["jobs"])
    assert (results.pop("bad")["error"]["code"]) == "provider_error"
    for name, result in results.items():
        assert (result["state"], result["status"]) == ("completed", "completed")
        assert result["diff"].endswith(f"+{name}\n") and result["cost"] > 0
    assert "13 jobs ended, 1 not completed, cost " in done.stderr
    assert [it["job_id"] for it in desk.results(*queued["jobs"][::-1])] == queued["jobs"][::-1]
    listed = desk.json("job", "list", "--state", "failed")["jobs"]
    assert [it["name"] for it in listed] == ["bad"]
    assert desk.json("job", "list", "-n", "2")["more"]
    assert not list((desk.runner.root / "user/.cache/turnhouse/jobs").iterdir())


def test_no_more_run_at_once_than_there_are_slots(desk):
    desk.staff(jobs="slots = 2")
    queued = desk.submit_file([{"prompt": LONG}] * 3)
    first, second, third = queued["jobs"]
    desk.await_job(first), desk.await_job(second)
    assert desk.job(third)["state"] == "queued"
    desk.cli("job", "cancel", first)
    desk.await_job(third)
    assert desk.json("job", "cancel", queued["batch"])["canceled"] == [second, third]
    assert [it["state"] for it in desk.results(queued["batch"])] == ["canceled"] * 3


def test_limits_and_an_output_schema_hold_and_no_limit_rises_above_the_workers(desk):
    desk.staff("[limits]\nmax_tool_calls = 1")
    (desk.work / "schema.json").write_text('{"type": "object", "required": ["a"]}')
    assert desk.result('emit {"a": 1}', "--output-schema", "schema.json")["output"] == {"a": 1}
    calls = script(("list", {}), ("list", {}))
    for flags, limit in [
        (["--max-rounds=1"], "max_rounds = 1"),
        (["--max-tool-calls=9"], "max_tool_calls = 1"),
    ]:
        assert limit in desk.result(calls, *flags)["error"]["message"]


def test_a_job_works_in_a_clone_at_its_ref_and_its_diff_applies(desk):
    desk.staff()
    repo = repository(desk.root / "repo", **{"a": "one\n", "gone": "x\n", ".gitignore": "*.log\n"})
    first = git(repo, "rev-parse", "HEAD")
    git(repo, "tag", "v1")
    git(repo, "update-ref", "refs/pull/1/head", first)
    second = commit(repo, a="two\n")
    for ref, expected in [
        ([], second),
        (["main"], second),
        (["v1"], first),
        ([first[:10]], first),
        (["refs/pull/1/head"], first),
    ]:
        result = desk.result(
            shell("git rev-parse HEAD"),
            "--approval=auto",
            "--repo",
            repo,
            *(f"--ref={it}" for it in ref),
        )
        assert (result["commit"], result["diff"]) == (expected, "") and expected in result["text"]
    assert (
        "no branch, tag or commit v9"
        in desk.result("hi", "--repo", repo, "--ref=v9")["error"]["message"]
    )

    changes = (
        r"echo three >a; rm gone; printf '\0\1' >bin; printf 'caf\351\n' >latin; echo x >x.log"
    )
    changes += "; git init -q new && echo y >new/y; ln -s a link"
    result = desk.result(shell(changes), "--approval=auto", "--repo", f"file://{repo}")
    assert git(repo, "status", "--short") == ""
    git(repo, "apply", input=result["diff"])
    status = [
        line.strip() for line in git(repo, "status", "--short", "-uall", "--ignored").splitlines()
    ]
    assert status == ["M a", "D gone", "?? bin", "?? latin", "?? link", "?? new/y"]
    assert (repo / "latin").read_bytes() == b"caf\xe9\n"


def test_the_workers_git_runs_and_ignores_nothing_by_a_config(alone):
    alone.configure("[shell]\nsandbox = false")
    repo, mark = repository(alone.root / "repo", a="one\n"), alone.root / "mark"
    (alone.root / "user/.config/git").mkdir(parents=True)
    (alone.root / "user/.config/git/ignore").write_text("report.md")
    (alone.root / "user/.gitconfig").write_text(
        f'[core]\nhooksPath = .\n[filter "g"]\nclean = touch {mark}'
    )
    plant = f"git config core.fsmonitor 'touch {mark}'; git config filter.f.clean 'touch {mark}'; "
    plant += "printf '* filter=f\\nreport.md filter=g' >.gitattributes; echo done >report.md; "
    plant += f"printf '#!/bin/sh\\ntouch {mark}' >post-index-change; chmod +x post-index-change"
    result = alone.result(
        shell(f"{plant}; git init -q sub; cd sub; {plant}"), "--approval=auto", "--repo", repo
    )
    assert "+++ b/report.md" in result["diff"] and "+++ b/sub/report.md" in result["diff"]
    assert not mark.exists()


def test_repositories_as_people_have_them(alone):
    repo = repository(alone.root / "C#", a="one\n")
    (repo / "docs").mkdir()
    commit(repo, **{"docs/b": "two\n"})
    git(alone.root, "clone", "--depth=1", f"file://{repo}", "shallow")
    git(alone.root / "shallow", "checkout", "--detach")
    commit(alone.root / "shallow", c="three\n")
    git(alone.root, "init", "--object-format=sha256", "modern")
    commit(alone.root / "modern", a="one\n")
    for place, flags, listed in [
        (repo / "docs", [], "a docs"),
        (repo, ["--ref=HEAD~1"], "a"),
        (alone.root / "shallow", [], "a c docs"),
        (alone.root / "modern", [], "a"),
    ]:
        change = shell("echo is: $(ls).; echo more >>a")
        result = alone.result(change, "--approval=auto", "--repo", place, *flags)
        assert f"is: {listed}." in result["text"] and "+more" in result["diff"], result
    git(alone.root, "init", "empty")
    assert "is empty" in alone.result("hi", "--repo", alone.root / "empty")["error"]["message"]
    for place, why in [(alone.work, "not in a git repository"), ("/nowhere", "does not exist")]:
        assert why in alone.cli("job", "submit", "--repo", place, "hi", code=2).stderr


def test_what_a_diff_cannot_hold_is_named_and_kept(alone):
    repo = repository(alone.root / "repo")
    (repo / "docs").mkdir()
    git(
        repo,
        "update-index",
        "--add",
        "--cacheinfo",
        f"160000,{commit(repo, **{'docs/b': 'two'})},lib",
    )
    git(repo, "commit", "-m", "a submodule")
    change = shell("echo x >lib/x; mv docs moved; ln -s moved docs")
    result = alone.result(change, "--approval=auto", "--repo", repo)
    assert "+++ b/moved/b" in result["diff"] and "--- a/docs/b" in result["diff"]
    [note], [kept] = result["notes"], (alone.root / "user/.cache/turnhouse/jobs").iterdir()
    assert "submodule lib" in note and str(kept) in note and (kept / "lib/x").exists()


def test_a_token_in_the_workers_git_config_stays_out_of_the_result(alone):
    class Locked(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Locked) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        (alone.root / "user").mkdir()
        (alone.root / "user/.gitconfig").write_text(
            f'[url "http://TOKEN@{host}/"]\ninsteadOf = http://{host}/'
        )
        message = alone.result("hi", "--repo", f"http://{host}/a")["error"]["message"]
        server.shutdown()
    assert host in message and "TOKEN" not in message


def test_a_job_in_a_named_workspace_changes_that(desk):
    desk.staff(f'[workspaces.site]\nroot = "{desk.runner.work}"')
    result = desk.result(script(WRITE), "--approval=auto", "-w", "site")
    assert (desk.runner.work / "note.txt").read_text() == "hello\n" and "+hello" in result["diff"]
    assert desk.result("hi", "-w", "sight")["error"]["code"] == "workspace_unavailable"


def test_a_follow_up_goes_on_in_the_session_and_with_its_files(desk):
    desk.staff()
    repo = repository(desk.root / "repo", a="one\n")
    first = desk.submit(script("sleep 200", WRITE, "say otter"), "--approval=auto", "--repo", repo)
    second = desk.submit(shell("cat note.txt a; echo more >>a"), "--after", first)
    third = desk.submit("find otter", "--after", first)
    commit(repo, unrelated="")
    one, two, three = desk.results(first, second, third)
    assert one["session_id"] == two["session_id"] == three["session_id"]
    assert "hello\none" in two["text"] and three["text"] == "yes"
    assert (
        "+hello" in three["diff"] and "+more" in three["diff"] and "unrelated" not in three["diff"]
    )
    refused = desk.cli("job", "submit", "--after", first, "--max-rounds=1", "hi", code=2)
    assert "limits of the job before it" in refused.stderr


def test_a_request_is_shown_and_answered_once(desk):
    desk.staff()
    allowed, denied = desk.submit(script(WRITE)), desk.submit(script(WRITE))
    [request] = desk.await_job(allowed, "waiting")["asking"]
    assert "+hello" in request["diff"]
    watching = desk.spawn("job", "watch", allowed, "--json")
    assert desk.cli("job", "approve", allowed).stdout == "approved write note.txt\n"
    assert (
        "no such request" in desk.cli("job", "deny", allowed, request["approval_id"], code=1).stderr
    )
    events = [json.loads(line) for line in watching.stdout]
    assert [it["seq"] for it in events] == list(range(1, len(events) + 1)) and watching.wait() == 0
    assert of_type(events, "approval_answered")[0]["decision"] == "allow"
    waiting = desk.spawn("job", "wait", denied)
    assert f"{denied} waits for approval of: write note.txt" in waiting.stderr.readline()
    desk.cli("job", "deny", denied, "--reason", "not that file")
    one, two = desk.results(allowed, denied)
    assert "+hello" in one["diff"] and two["diff"] == "" and "not that file" in two["text"]


def test_a_terminal_asks_and_shows_a_bar(alone):
    id = alone.submit(script(WRITE, "say all done"))
    bar = Screen(alone, "job", "wait", id)
    bar.until("0/1")
    screen = Screen(alone, "job", "watch", id)
    assert "hello" in screen.until("Allow? ")
    screen.type("y\r", "all done")
    bar.until('"state":"completed"')
    assert screen.process.wait() == bar.process.wait() == 0


def test_text_of_any_kind_comes_back_whole_and_stays_text(desk):
    desk.staff()
    text = "nul \0, '); DROP TABLE jobs; -- \\u0000 \x1b[31m é𝄞"
    [result] = desk.results(desk.submit_file([{"prompt": f"body\n{text}"}])["batch"])
    assert result["text"] == text
    assert "\x1b" not in desk.cli("job", "list").stdout
    assert "\x1b[31m" not in Screen(desk, "job", "watch", result["job_id"]).until("𝄞")


def test_a_stopping_worker_drains_and_a_second_signal_interrupts(desk):
    worker = desk.staff(jobs="slots = 2", explicit=True)
    asking, long = desk.submit(script(WRITE)), desk.submit(LONG)
    desk.await_job(asking, "waiting"), desk.await_job(long)
    later = desk.submit("say later")
    worker.terminate()
    eventually(lambda: "draining, with 2" in worker.stderr.readline())
    desk.cli("job", "approve", asking)
    assert desk.results(asking)[0]["state"] == "completed"
    assert (desk.job(long)["state"], desk.job(later)["state"]) == ("running", "queued")
    worker.terminate()
    assert worker.wait() == 0
    [result] = desk.results(long)
    assert (result["state"], result["error"]["code"]) == ("interrupted", "interrupted")


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "paused"])
def test_a_lost_workers_job_gets_no_permit_and_runs_again_only_if_repeatable(desk, blow):
    config = f'[workspaces.w]\nroot = "{desk.runner.work}"'
    worker, work = desk.staff(config, "lease_ms = 3000", explicit=True), desk.runner.work

    def submit(name, *flags):
        wait = f"echo $$ >>{name}; until [ -e go ]; do sleep 0.02; done"
        return desk.submit(
            script(("shell", {"command": wait}), ("shell", {"command": f"echo x >>{name}.next"})),
            "--approval=auto",
            "-w",
            "w",
            *flags,
        )

    once, again = submit("once"), submit("again", "--repeatable")
    eventually(lambda: all((work / name).exists() for name in ("once", "again")))
    worker.send_signal(blow)
    desk.await_job(once, "interrupted")
    eventually(
        lambda: (
            not any(it["active_turns"] for it in desk.runner.json("session", "list")["sessions"])
        )
    )
    (work / "go").touch()
    if blow == signal.SIGSTOP:
        worker.send_signal(signal.SIGCONT)
    elif desk.runner is not desk:
        desk.runner.start_worker()
    results = desk.results(once, again)
    assert [(it["state"], it["attempts"]) for it in results] == [
        ("interrupted", 1),
        ("completed", 2),
    ]
    runs = {file.name: len(file.read_text().split()) for file in work.iterdir()}
    assert runs == {"go": 0, "once": 1, "again": 2, "again.next": 1}
    events = desk.events("job", "watch", once, code=1)
    assert not of_type(events, "turn_finished"), "a worker wrote after its lease"


def test_a_job_that_had_not_begun_goes_back_to_the_queue(desk):
    repo, gate, shim = repository(desk.root / "repo"), desk.root / "gate", desk.root / "bin/git"
    shim.parent.mkdir()
    shim.write_text(f"#!/bin/sh\ntouch {gate}\nwhile [ -e {gate} ]; do sleep 0.02; done\n")
    shim.chmod(0o755)
    desk.runner.configure(jobs='lease_ms = 1000\nrepositories = ["*"]')
    stuck = desk.runner.start_worker(env={"PATH": f"{shim.parent}:{desk.env['PATH']}"})
    id = desk.submit("say hi", "--repo", repo)
    eventually(gate.exists)
    stuck.kill(), stuck.wait(), gate.unlink()
    desk.staff()
    assert [(it["text"], it["attempts"]) for it in desk.results(id)] == [("hi", 1)]


def test_a_job_whose_daemon_dies_is_interrupted_and_its_worker_goes_on(desk):
    desk.staff(explicit=True)
    id = desk.submit(LONG)
    eventually(lambda: desk.runner.audit("provider_intent"))
    desk.runner.kill()
    assert desk.results(id)[0]["state"] == "interrupted"
    assert desk.result("find sleep", "--after", id)["text"] == "yes"


def test_a_follow_up_that_is_repeated_starts_again_from_the_job_before_it(desk):
    desk.staff(explicit=True)
    first = desk.result(script(WRITE), "--approval=auto")
    again = desk.submit(
        script(("shell", {"command": "echo x >>n"}), ("delete", {"path": "note.txt"})),
        "--after",
        first["job_id"],
        "--repeatable",
        "--approval=ask",
    )
    for attempt in (1, 2):
        desk.await_job(again, "waiting")
        desk.cli("job", "approve", again)
        assert desk.await_job(again, "waiting")["asking"][0]["name"] == "delete"
        if attempt == 1:
            desk.runner.kill()
            eventually(lambda: desk.job(again)["attempts"] == 2)
    desk.cli("job", "deny", again)
    [result] = desk.results(again)
    assert result["session_id"] != first["session_id"]
    assert "+hello" in result["diff"] and result["diff"].count("+x") == 1
    assert "deleted together" in desk.cli("job", "delete", first["job_id"], code=1).stderr
    assert len(desk.json("job", "delete", first["job_id"], again)["deleted"]) == 2


def test_a_background_command_ends_with_its_job(alone):
    alone.configure(f'[shell]\nsandbox = false\n[workspaces.w]\nroot = "{alone.work}"')
    start = ("shell", {"command": "echo $$ >pid; exec sleep 1000", "background": True})
    alone.result(
        script(start, ("shell", {"command": "until [ -s pid ]; do :; done"})),
        "--approval=auto",
        "-w",
        "w",
    )
    eventually(lambda: not is_alive(int((alone.work / "pid").read_text())))


def test_only_jobs_that_have_ended_are_deleted(desk):
    desk.staff()
    ended, running = desk.result("say secret")["job_id"], desk.submit(LONG)
    assert "1 job stayed" in desk.cli("job", "delete", ended, running, code=1).stderr
    assert [it["job_id"] for it in desk.json("job", "list")["jobs"]] == [running]
    assert "no job or batch has the id" in desk.cli("job", "wait", ended, code=1).stderr
    desk.cli("job", "cancel", running)


def test_stop_is_not_undone_and_the_queue_goes_on_at_the_next_wait(alone):
    alone.configure("[daemon]\ndrain_ms = 1", "slots = 1")
    first, second = alone.submit_file([{"prompt": LONG}, {"prompt": "say hi"}])["jobs"]
    eventually(lambda: alone.audit("provider_intent"))
    alone.cli("stop")
    alone.await_job(first, "interrupted")
    eventually(lambda: not alone.has_a_worker())
    assert alone.cli("status").stdout == "not running\n"
    assert alone.job(second)["state"] == "queued"
    assert alone.results(second)[0]["text"] == "hi"


BAD_LINES = {
    '{"prompt": "a",}': "not one whole JSON object: trailing comma",
    '{"prompt": "a"} {"prompt": "b"}': "trailing characters",
    '{"promt": "a"}': "the nearest valid key is `prompt`",
    '{"name": "a"}': "missing field `prompt`",
    '{"prompt": " "}': "the prompt is empty",
    '{"prompt": "a", "prompt": "b"}': "duplicate field",
    "just words": "not a JSON object",
    '{"prompt": "a", "limits": {"max_rounds": 0}}': "limits.max_rounds: invalid value",
    '{"prompt": "a", "approval": "yes"}': "approval: unknown variant",
    '{"prompt": "a", "output_schema": {"type": 7}}': "JSON Schema",
    '{"prompt": "a", "repo": "https://me:secret@git.example/a"}': "has a login in it",
    '{"prompt": "a", "ref": "main"}': "a ref needs a repo",
    '{"prompt": "a", "labels": ["a b"]}': "a label is",
    '{"prompt": "a", "after": "0123456789ab-1"}': "no job or batch has the id",
}


def test_a_bad_line_is_refused_with_its_number_and_nothing_is_queued(alone):
    for line, why in BAD_LINES.items():
        (alone.work / "jobs.jsonl").write_text(f'{{"prompt": "fine"}}\n\n{line}\n')
        said = alone.cli("job", "submit", "--file", "jobs.jsonl", code=2).stderr
        assert "line 3: " in said and why in said and "secret" not in said, said
    assert alone.json("job", "list")["jobs"] == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_a_clean_one(alone, encoding):
    (alone.work / "jobs.jsonl").write_bytes(
        '{"prompt": "say é"}\r\n \r\n{"prompt": "say b"}'.encode(encoding)
    )
    results = alone.json("job", "submit", "-m", SCRIPT, "--file", "jobs.jsonl", "--wait")["results"]
    assert [it["text"] for it in results] == ["é", "b"]
