"""Each screen's main job, in real Chromium."""

import json
import re

from playwright.sync_api import expect

from harness import PROBE, SCRIPT, eventually, is_alive, rounds, script
from harness.browser import button, link, rows
from harness.screen import Screen

PRICED = f'currency = "USD"\n[prices."{PROBE}"]\ninput = 1000\noutput = 1000\n'
USED = {"say": "ok", "usage": {"input_tokens": 400, "output_tokens": 100}}


def prompt(page, text):
    page.get_by_label("Prompt").fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Prompt")).to_be_empty()


def test_the_overview_shows_what_runs_and_where_the_money_went(house, probe, console):
    house.configure(f'{PRICED}[[budgets]]\nper = "month"\nmodel = "acme:*"\ncalls = 3\n')
    client = house.connect()
    page = console.open()
    running = page.get_by_role("region", name="Running now")
    expect(running).to_contain_text("Nothing is running")
    expect(page.get_by_text("No calls in the last 30 days")).to_be_visible()

    for _ in range(2):
        client.once(PROBE, rounds(USED))
    _, turn = client.hold(PROBE, rounds({"hold": True}), title="A long job")
    assert client.once(PROBE, rounds(USED))["error"]["code"] == "budget_exceeded"
    expect(link(running, "A long job")).to_be_visible()
    expect(page.get_by_role("meter")).to_have_attribute("aria-valuetext", "3 of 3 calls")
    for name, figure in [("Spending", "$1.00"), ("Tokens", "1K"), ("Refusals", "1")]:
        chart = page.get_by_role("figure", name=name)
        expect(chart.locator("figcaption strong")).to_have_text(figure)
        expect(chart.locator("canvas")).to_be_visible()
    # The last day is today.
    plot = page.get_by_role("figure", name="Spending").locator(".u-over")
    plot.hover(position={"x": plot.bounding_box()["width"] - 3, "y": 50})
    expect(page.locator(".tip")).to_contain_text(f"{PROBE}$1.00")

    client.call("turn.cancel", turn_id=turn)
    expect(running).to_contain_text("Nothing is running")
    link(page, "By project").click()
    expect(rows(page, "Totals")).to_have_text([re.compile(f"{house.work}3.*\\$1.00")])
    rows(page, "Totals").click()
    expect(rows(page, "Records")).to_have_count(4)


def test_an_approval_is_answered_there_while_run_waits(house, console):
    (house.work / "notes.txt").write_text("one\ntwo\n")
    edit = ("edit", {"path": "notes.txt", "old": "two", "new": "t\u202ewo"})
    page = console.open("/approvals")
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    requests = page.get_by_role("article")

    # It has no terminal, so only the console can be asked.
    run = house.spawn("run", "-m", SCRIPT, script(edit, "results"))
    assert any("edit waits for approval in another client" in line for line in run.stderr)
    expect(page).to_have_title("(1) Approvals · Turnhouse")
    expect(requests.locator(".removed .code")).to_have_text("two")
    expect(requests.locator(".added .code")).to_have_text("t\\u{202e}wo")
    page.get_by_label("Reason").fill("leave that line")
    button(page, "Deny").click()
    assert "said: leave that line" in run.communicate()[0]

    # This one asks on its terminal too, and the first answer counts.
    terminal = Screen(house, "run", "-m", SCRIPT, script(edit))
    terminal.until("Allow?")
    expect(button(page, "Allow once")).to_be_enabled()
    for key in "yjy":
        assert (house.work / "notes.txt").read_text() == "one\ntwo\n"
        page.keyboard.press(key)
    terminal.until("settled by client:")
    terminal.ends(0)
    assert (house.work / "notes.txt").read_text() == "one\nt\u202ewo\n"
    assert house.audit("tool")[-1]["decided_by"] == f"client:{console.process.pid}"

    page.get_by_label("Have every session wait for me").uncheck()
    page.reload()
    expect(page.get_by_text("A turn with no terminal is denied at once")).to_be_visible()
    write = script(("write", {"path": "new", "content": ""}))
    assert house.connect().once(SCRIPT, write)["denied_calls"] == 1


def test_nothing_of_a_command_hides_in_its_request_or_its_transcript(house, console):
    page = console.open("/approvals")
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    command = "echo a\u202eb" + "\n" * 40 + "touch hidden\n" + "true\n" * 100
    run = house.spawn("run", "-m", SCRIPT, script(("shell", {"command": command})))
    expect(page.get_by_role("article")).to_contain_text("40 line breaks\ntouch hidden")
    page.keyboard.press("j"), page.keyboard.press("y")
    expect(button(page, "Allow once")).to_be_focused()
    expect(button(page, "Allow once")).to_be_enabled()
    page.keyboard.press("y")
    assert run.wait() == 0 and (house.work / "hidden").exists()

    [session] = house.json("session", "list")["sessions"]
    for text in ("[https://bank.example](http://other.example/)", "_a*" * 10000):
        house.cli("run", "-s", session["session_id"], f"body\n{text}")
    page.goto(f"{console.origin}/sessions/{session['session_id']}")
    expect(page.locator(".call code")).to_contain_text("echo a\\u{202e}b")
    expect(page.locator(".markdown").last).to_contain_text("(leads to http://other.example/)")
    expect(page.locator(".turn > .as-written")).to_have_text("_a*" * 10000)


def test_the_inbox_has_all_sessions_lasting_answers_and_a_tools_questions(house, probe, console):
    page, client = console.open("/approvals"), house.connect()
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    echoes = script(*[("shell", {"command": f"touch {name}"}) for name in "ab"])
    first = client.start(client.session(SCRIPT), echoes)
    expect(page.get_by_role("article")).to_have_count(1)
    fields = {"size": {"type": "integer", "title": "Size"}, "seat": {"enum": ["inside", "out"]}}
    schema = {"type": "object", "properties": fields, "required": ["size"]}
    ask = f"""
        params = {{"request_id": id, "message": "How many?", "schema": {schema}}}
        send(id=-1, method="user.ask", params=params)
        wait_for(lambda: -1 in answers)
        return answers[-1]["result"]["content"]"""
    second = client.start(client.session(SCRIPT), script(("acme_peek", {"parent": ask})))
    expect(page.get_by_role("article")).to_contain_text(["touch a", "How many?"])

    page.get_by_label("Size").fill("4")
    page.get_by_label("seat").select_option(label="out")
    button(page, "Answer").click()
    assert json.loads(client.wait(second)["text"]) == {"size": 4, "seat": "out"}
    button(page, "Allow in session").click()
    assert [file["path"] for file in client.wait(first)["files"]] == ["a", "b"]

    stages = {"confirm_plan": True}
    task = client.start(client.session(SCRIPT), "say first do this", stages=stages)
    expect(page.get_by_role("article")).to_contain_text("Go ahead with this plan?")
    button(page, "Deny").click()
    assert client.wait(task)["status"] == "canceled"


def test_sessions_are_searched_and_paged(house, console):
    client = house.connect()
    history = [{"role": "user", "content": "Oldest"}, {"role": "assistant", "content": "A Wombat."}]
    client.session(SCRIPT, messages=history)
    for request in [client.send("session.create", title=f"Job {n}") for n in range(60)]:
        client.reply(request)
    page = console.open("/sessions")
    entries = page.locator(".entry")
    expect(entries).to_have_count(50)
    entries.last.scroll_into_view_if_needed()
    page.mouse.move(300, 400)
    page.mouse.wheel(0, 500)
    expect(entries).to_have_count(61)
    client.session(SCRIPT, title="Newest")
    expect(entries).to_have_count(62)
    expect(entries.first).to_contain_text("Newest")

    page.keyboard.press("/")
    page.keyboard.type("wombat")
    expect(entries).to_contain_text(["Oldest"])
    expect(entries).to_have_count(1)
    for key in ("Escape", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("article")).to_contain_text("A Wombat.")
    assert page.url.endswith("?q=wombat")
    page.get_by_label("Search").fill("numbat")
    expect(page.get_by_text("No session has those words")).to_be_visible()


def test_a_session_is_prompted_followed_steered_and_canceled(house, probe, console):
    client = house.connect()
    session = client.session(PROBE)
    client.subscribe(session)
    page = console.open(f"/sessions/{session}")
    turns = page.get_by_role("article", name="Turn")
    prompt(page, rounds({"hold": True}))
    # This text has been streamed, and is in no message yet.
    expect(turns.locator(".markdown")).to_have_text("OLD")
    steering = rounds({"say": "as steered"})
    prompt(page, steering)
    assert client.until("steered")[-1]["prompt"] == steering
    client.once(PROBE, rounds({"release": 1, "say": "go"}))
    expect(turns.locator(".markdown").last).to_have_text("as steered")
    expect(turns.locator(".prompt")).to_have_count(2)
    assert client.until("turn_finished")[-1]["status"] == "completed"

    expect(button(page, "Send")).to_be_visible()
    prompt(page, rounds({"hold": True}))
    expect(turns.last.locator(".markdown")).to_have_text("OLD")
    prompt(page, "too late")
    client.until("steered")
    button(page, "Cancel turn").click()
    expect(turns.last).to_contain_text("Not delivered")
    assert client.until("turn_finished")[-1]["status"] == "canceled"
    expect(turns.last.locator("footer")).to_contain_text("canceled")


def test_a_sessions_calls_children_and_changes_are_shown_and_rewound(house, console):
    client, file = house.connect(), house.work / "plan.md"
    session = client.session(SCRIPT)
    page = console.open(f"/sessions/{session}")
    prompt(
        page,
        script(("agent", {"prompt": script(("write", {"path": "plan.md", "content": "step\n"}))})),
    )
    expect(page.get_by_role("article", name="Request for write")).to_contain_text("child agent")
    button(page, "Allow once").click()

    link(page, "1 file changed").click()
    expect(page.locator(".call")).to_contain_text("plan.mdcreated")
    expect(page.locator(".added .code")).to_have_text("step")
    link(page, "Time line").click()
    spans = page.get_by_role("region", name="Turn").get_by_role("listitem")
    expect(spans).to_contain_text(["model", "agent", "child agent", "approval", "model"])
    link(spans, "child agent").click()
    expect(spans.filter(has_text="plan.md")).to_contain_text("write")
    link(page, "Its parent").click()

    button(page, "Rewind").click()
    button(page.get_by_role("dialog"), "Rewind").click()
    expect(page.locator(".rewound")).to_contain_text("Removedplan.md")
    expect(page.locator(".withdrawn")).to_have_count(1)
    assert not file.exists() and client.messages(session) == []
    button(page, "Take back").click()
    button(page.get_by_role("dialog"), "Take back").click()
    expect(page.get_by_text("Took back the rewind")).to_be_visible()
    expect(page.get_by_role("article").first).not_to_contain_class("withdrawn")
    assert file.read_text() == "step\n"


def test_a_long_session_opens_at_its_end(house, console):
    said = [{"role": ("user", "assistant")[n % 2], "content": f"line {n}."} for n in range(500)]
    page = console.open(f"/sessions/{house.connect().session(SCRIPT, messages=said, title='Long')}")
    expect(page.get_by_text("line 499.")).to_be_in_viewport()
    expect(page.get_by_text("line 1.")).to_have_count(0)
    button(page, "Show earlier").click()
    expect(page.get_by_text("line 1.")).to_be_attached()
    expect(page.get_by_text("line 103.")).to_be_in_viewport()


def test_the_audit_log_is_filtered_opened_and_verified(house, openai_mock, console):
    house.configure("[audit]\ncapture = true\n" + openai_mock.config())
    openai_mock.use("list")
    openai_mock.say("Paris")
    client = house.connect()
    client.call("daemon.reload")
    client.once("openai:lab:tiny:1b", "What is the capital?")
    client.once(SCRIPT, "say hi")
    page = console.open("/audit")
    records = rows(page, "Records")
    expect(records).to_have_count(len(house.audit()))
    expect(
        page.get_by_text(f"The chain verifies. It has {len(house.audit())} records")
    ).to_be_visible()

    page.get_by_label("Model", exact=True).fill("openai:*")
    page.keyboard.press("Enter")
    page.get_by_label("Event").select_option(label="Call ended")
    expect(records).to_have_count(2)
    records.first.click()
    call_id = house.audit("provider_intent")[1]["call_id"]
    assert (
        page.url == f"{console.origin}/audit?model=openai%3A*&event=provider_outcome&call={call_id}"
    )
    page.reload()
    panel = page.get_by_role("dialog")
    expect(panel).to_contain_text(openai_mock.origin)
    expect(rows(panel, "tool calls")).to_contain_text(["list"])
    panel.get_by_text("It matches its digest").click()
    expect(panel).to_contain_text("What is the capital?")
    page.keyboard.press("Escape")
    expect(page.get_by_label("Model", exact=True)).to_have_value("openai:*")
    expect(records).to_have_count(2)

    page.get_by_label("Since").fill("soon")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("since: give a day")
    link(page, "Clear").click()
    link(page, "Hosts").click()
    host = openai_mock.origin.removeprefix("http://")
    expect(rows(page, "Hosts").filter(has_text=str(house.work))).to_contain_text(
        f"{host}openai{house.work}2"
    )

    log = house.home / "audit.jsonl"
    log.write_text(log.read_text().replace('"name":"list"', '"name":"read"'))
    button(page, "Check again").click()
    edited = house.audit("tool")[0]["seq"]
    expect(page.get_by_text(f"The chain is broken. Record {edited} was edited")).to_be_visible()


def test_an_extension_is_inspected_reloaded_disabled_and_revoked(house, probe, console):
    house.connect().tool("acme_peek")
    page = console.open("/extensions")
    link(page, "acme").click()
    grant, health = (page.get_by_role("region", name=name) for name in ("What it may do", "Health"))
    expect(grant).to_contain_text("offer tools to every model")
    expect(rows(page, "Tools").first).to_contain_text("acme_peek1100%")

    old = house.extension("acme")["pid"]
    button(page, "Reload").click()
    expect(health).to_contain_text("Starts2")
    eventually(lambda: not is_alive(old))

    button(page, "Disable").click()
    page.get_by_label("Reason").fill("under review")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("acme is disabled (under review)")
    button(page, "Revoke").click()
    button(page.get_by_role("dialog"), "Revoke").click()
    expect(grant).to_contain_text("turnhouse trust grant acme")
    assert house.json("trust", "list")["grants"] == {}


def test_it_reconnects_by_itself_and_leaves_a_stopped_daemon_stopped(house, console):
    session = house.connect().once(SCRIPT, "say before")["session_id"]
    page = console.open(f"/sessions/{session}")
    replies, banner = page.locator(".markdown"), page.get_by_text("The daemon is not running")
    expect(replies).to_have_text(["before"])
    house.kill()
    expect(banner).to_be_visible()
    house.connect().run(session, "say after")
    expect(replies).to_have_text(["before", "after"])
    expect(banner).to_be_hidden()

    house.cli("stop")
    # Two more tries have found it stopped.
    for _ in range(2):
        with page.expect_response("**/api/hello") as hello:
            pass
        assert hello.value.status == 503
    button(page, "Start it").click()
    expect(page.get_by_text("Connected", exact=True)).to_be_visible()
    console.process.kill()
    expect(page.get_by_text("The console has ended")).to_be_visible()


def test_every_screen_is_in_reach_of_the_keyboard_and_fits_a_narrow_dark_window(house, console):
    session = house.connect().once(SCRIPT, "say " + "wide" * 200)["session_id"]
    page = console.open(viewport={"width": 360, "height": 700}, color_scheme="dark")
    overflows = """[document.documentElement, ...document.querySelectorAll("main, .page")]
        .filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.className)"""
    for key, (name, content) in enumerate(
        [
            ("Overview", "table"),
            ("Approvals", ".empty"),
            ("Sessions", ".entry"),
            ("Audit", "table"),
            ("Extensions", ".entry"),
        ],
        start=1,
    ):
        page.keyboard.press(str(key))
        expect(page.get_by_role("heading", name=name, level=1)).to_be_visible()
        expect(page.locator(content).first).to_be_visible()
        assert page.evaluate(overflows) == []
    page.goto(f"{console.origin}/sessions/{session}")
    expect(page.locator(".markdown")).to_be_visible()
    expect(page.get_by_label("Search")).to_be_hidden()
    assert page.evaluate(overflows) == []

    expect(page.locator("main")).to_have_css("background-color", "rgb(24, 27, 28)")
    button(page, "Theme: system").click()
    expect(page.locator("main")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog", name="Keys")).to_be_visible()
