"""The console in Chromium, on a home with 100,000 sessions and a million records."""

import json
import shutil
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from .growth import lengthen_audit_log, vary
from .process import PATIENCE
from .setup import Setup, percentile, report
from .turnhouse import Client, Turnhouse

SESSIONS, RECORDS = 100_000, 1_000_000
UNPACKED = Path(__file__).parents[2] / "target/chromium/chromium"
PROMPT = "Find out why the totals of task-0- are wrong, and mend that. " * 10 + "bench rounds=1"
# The address of each, and what is on the page once it is ready.
VIEWS = {
    "overview, 30 days by model": ("/", "canvas"),
    "overview, 90 days by project": ("/?days=90&by=project", "canvas"),
    "sessions": ("/sessions", ".entry"),
    "one session": ("/sessions/copy-50000", ".turn footer"),
    "search, for a common word": ("/sessions?q=totals", ".entry"),
    "search, for the oldest session alone": ("/sessions?q=task-0-", ".entry"),
    "audit": ("/audit", "tbody tr"),
    "audit, one model on one day": ("/audit?model=*:m3&since=31d&until=30d", "tbody tr"),
    "audit, one call": ("/audit?call=250000", "dialog .facts"),
    "audit, hosts": ("/audit?view=hosts", "tbody tr"),
}
# In the page, so that the time has none of the driver's own.
SHOW = """async ([address, ready]) => {
  const go = (to) => dispatchEvent(new PopStateEvent("popstate", history.pushState(null, "", to)));
  const until = async (holds) => { while (!holds()) await new Promise(requestAnimationFrame) };
  go("/approvals");
  await until(() => document.title.includes("Approvals"));
  const began = performance.now();
  go(address);
  await until(() => document.querySelector(ready));
  return performance.now() - began;
}"""


def copy_session(daemon: Turnhouse, original: str, count: int) -> None:
    """In the store itself, since so many turns would take long. Each has a word of its own."""
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
    own = "replace(replace({}, :id, 'copy-' || i), 'task-0-', 'task-' || i || '-')".format
    with closing(sqlite3.connect(daemon.home / "sessions.db")) as store, store:
        for insert in (
            "INSERT INTO sessions (id, created_at, title, model, settings) "
            f"SELECT 'copy-' || i, created_at, {own('title')}, model, settings "
            "FROM n CROSS JOIN sessions WHERE id = :id",
            f"INSERT INTO events SELECT 'copy-' || i, seq, in_history, {own('json')} "
            "FROM n CROSS JOIN events WHERE session_id = :id",
        ):
            store.execute(f"{numbers} {insert}", {"id": original})


@contextmanager
def crowded(setup: Setup) -> Iterator[Turnhouse]:
    first_day = datetime.now(UTC) - timedelta(days=58)

    def recent(call: int) -> dict[str, object]:
        spent = {"duration_ms": 300 + call * 37 % 4000, "cost": 0.01, "currency": "USD"}
        return vary(call, first_day) | spent | {"destination": f"https://api{call % 7}.example"}

    with Turnhouse(setup.binary, 2) as daemon:
        client = Client(daemon)
        session = client.create()
        client.call("turn.run", session_id=session, prompt=PROMPT)
        daemon.stop()
        copy_session(daemon, session, SESSIONS - 1)
        lengthen_audit_log(daemon, RECORDS, recent)
        daemon.start()
        yield daemon


@contextmanager
def signed_in(daemon: Turnhouse) -> Iterator[Page]:
    command = [str(daemon.binary), "console", "--port", "0", "--json"]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            link = json.loads(server.stdout.readline())["url"]
            with sync_playwright() as playwright:
                program = shutil.which("chromium") or UNPACKED
                page = playwright.chromium.launch(executable_path=program).new_page()
                page.set_default_timeout(5 * PATIENCE * 1e3)
                page.goto(link.replace("/#", "/approvals#"))
                yield page
        finally:
            server.terminate()


def console(setup: Setup) -> None:
    with crowded(setup) as daemon, signed_in(daemon) as page:
        page.wait_for_selector(".empty")
        began = time.perf_counter()
        page.reload()
        page.wait_for_selector(".empty")
        report("console: loading the page", "ms", turnhouse=(time.perf_counter() - began) * 1e3)
        for name, view in [
            ("the first overview, which indexes", ("/", "canvas")),
            ("verifying the chain", ("/audit", ".chain.good")),
        ]:
            report(f"console: {name}", "ms", turnhouse=page.evaluate(SHOW, view))
        for name, view in VIEWS.items():
            times = [page.evaluate(SHOW, view) for _ in range(5)]
            report(f"console: {name}", "ms", turnhouse=percentile(times))
        page.evaluate(SHOW, ("/audit?since=6d", "tbody tr"))
        began = time.perf_counter()
        with page.expect_download() as download:
            page.get_by_role("button", name="Export CSV").click()
        rows = download.value.path().read_bytes().count(b"\n") - 1
        report(
            "console: an export", "s and records", time=time.perf_counter() - began, records=rows
        )
        report("then the daemon", "private MiB", turnhouse=daemon.memory("RssAnon"))
