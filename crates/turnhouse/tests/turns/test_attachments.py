"""Images and PDFs: sent to the models that take them, and replaced one by one for the others."""

import io
import json

import pytest
from reportlab.pdfbase import cidfonts, pdfmetrics
from reportlab.pdfgen.canvas import Canvas

from harness import NARROW, SCRIPT, notices, of_type, script
from harness.anthropic_mock import use
from harness.attachments import block, encoded, pdf, picture

CLAUDE = "anthropic:anthropic:both"
LAB = "openai:lab:m"
REPORT = pdf("The door code is 4817.", "Café prices rise.")
REPORT_TEXT = "[Page 1]\nThe door code is 4817.\n[Page 2]\nCafé prices rise.\n"


@pytest.fixture
def claude(house, anthropic_mock):
    house.configure(anthropic_mock.config())
    anthropic_mock.always = lambda _: anthropic_mock.say("fine")
    return anthropic_mock


@pytest.fixture
def lab(house, openai_mock):
    house.configure(openai_mock.config())
    openai_mock.always = lambda _: openai_mock.say("fine")
    return openai_mock


def has(body, content):
    return encoded(content) in json.dumps(body)


def document(content):
    return block(content, "application/pdf", title="a.pdf")


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_one_tall_image_is_left_out_and_blinds_no_later_turn(house, claude, format):
    tall, icon = picture(40, 9000, format), picture(33, 33)
    (house.work / "page").write_bytes(tall)
    (house.work / "icon.png").write_bytes(icon)
    claude.reply(use("a", "read", '{"path": "page"}'))
    events = house.connect().watched(CLAUDE, "Look at the page")
    assert notices(events) == [
        "an image is left out, since it has 40 by 9000 pixels, and the most for a side is 8000"
    ]
    house.cli("run", "-s", events[0]["session_id"], "--image", "icon.png", "And this one?")
    assert [(has(body, tall), has(body, icon)) for body in claude.bodies[1:]] == [
        (False, False),
        (False, True),
    ]
    assert house.audit("provider_intent")[-1]["losses"] == ["images"]


def test_an_image_that_only_the_server_can_fault_is_found_among_the_good(house, lab):
    pictures = [picture(side, side) for side in range(1, 6)]
    for at, content in enumerate(pictures):
        (house.work / f"{at}.png").write_bytes(content)
    client = house.connect()
    reads = [("read", {"path": f"{at}.png"}) for at in range(5)]
    session = client.watched(SCRIPT, script(reads))[0]["session_id"]
    lab.rejects(
        "Could not process it.", lambda body: has(body, pictures[1]) or has(body, pictures[3])
    )

    events = client.next_turn(session, "Well?", model=LAB)
    assert notices(events) == ["an image is left out, since the server rejected it"]
    before = len(lab.bodies)
    assert client.run(session, "And now?")["text"] == "fine"
    sent = [[has(body, content) for content in pictures] for body in lab.bodies[before - 1 :]]
    assert sent == [[True, False, True, False, True]] * 2


def test_a_server_that_takes_few_images_gets_the_newest(house, lab):
    pictures, client = [picture(side, side) for side in range(1, 6)], house.connect()
    lab.rejects("Too many images.", lambda body: json.dumps(body).count("data:image") > 3)
    session = client.session(LAB)
    assert [client.run(session, [block(it)])["text"] for it in pictures] == ["fine"] * 5
    assert [it for it in pictures if has(lab.bodies[-1], it)] == pictures[2:]
    assert of_type(house.events("session", "export", session), "compacted") == []


def test_an_image_is_not_blamed_for_good_for_another_fault(house, lab):
    client = house.connect()
    session = client.once(LAB, [block(picture(1, 1))])["session_id"]
    lab.rejects("Nope.", lambda _: True)
    assert client.run(session, "more")["status"] == "failed"
    lab.rule = lambda _: None
    client.run(session, "more")
    assert has(lab.bodies[-1], picture(1, 1))


def test_claude_gets_a_pdf_from_the_prompt_and_from_read(house, claude):
    (house.work / "a.pdf").write_bytes(REPORT)
    claude.reply(use("a", "read", '{"path": "a.pdf"}'))
    assert "note" not in house.cli("run", "-m", CLAUDE, "--attach", "a.pdf", "Compare").stderr
    prompt, _, results = (message["content"] for message in claude.bodies[1]["messages"])
    assert prompt[0] == results[0]["content"][1] == document(REPORT)
    assert "4817" not in json.dumps(claude.bodies[1])


def test_the_responses_api_gets_a_pdf_as_a_file(house, responses_mock):
    house.configure(responses_mock.config())
    responses_mock.say("fine")
    house.connect().once("openai:openai:gpt-x", [document(REPORT)])
    url = f"data:application/pdf;base64,{encoded(REPORT)}"
    [part] = responses_mock.bodies[0]["input"][0]["content"]
    assert part == {"type": "input_file", "filename": "a.pdf", "file_data": url}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("openai", "file"),
        ("openrouter", "file"),
        ("mistral", "document_url"),
        ("gemini", "image_url"),
    ],
)
def test_each_chat_service_gets_a_pdf_in_its_own_form(house, lab, service, name, kind):
    lab.pages["/v1/models"]["data"][0]["architecture"] = {"input_modalities": ["text", "file"]}
    model = service(name, '{ api = "chat" }')
    house.connect().once(model, [document(REPORT)], system="")
    [part] = lab.bodies[0]["messages"][0]["content"]
    assert (part["type"], has(part, REPORT)) == (kind, True)


def test_any_other_model_gets_the_text_and_the_user_is_told(house, lab):
    (house.work / "a.pdf").write_bytes(REPORT)
    lab.use("read", path="a.pdf")
    said = house.cli("run", "-m", LAB, "--attach", "a.pdf", "Compare").stderr
    assert (
        f'the PDF "a.pdf" is not sent, since this model cannot take one; {LAB} gets only its text'
        in said
    )
    _, prompt, _, result = (message["content"] for message in lab.bodies[1]["messages"])
    assert (REPORT_TEXT in prompt, REPORT_TEXT in result, has(lab.bodies[1], REPORT)) == (
        True,
        True,
        False,
    )
    assert house.audit("provider_intent")[0]["losses"] == ["pdfs"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (pdf(""), "no text"),
        (pdf("secret", encrypt="password"), "needs a password"),
        (REPORT[:300], "it is damaged"),
    ],
    ids=["scan", "locked", "damaged"],
)
def test_a_pdf_with_no_text_to_give_is_a_clear_note_to_both(house, lab, content, words):
    events = house.connect().watched(LAB, [document(content)])
    assert (events[-1]["text"], words in notices(events)[0]) == ("fine", True)
    assert words in lab.bodies[0]["messages"][1]["content"]


def test_a_forms_values_are_read_and_each_gap_in_the_text_is_marked(house, lab):
    file = io.BytesIO()
    canvas = Canvas(file)
    canvas.drawString(40, 800, "Name:")
    canvas.acroForm.textfield(name="name", value="Ada Lovelace")
    canvas.showPage()
    canvas.showPage()
    canvas.drawString(40, 800, "Tokyo")
    pdfmetrics.registerFont(cidfonts.UnicodeCIDFont("HeiseiMin-W3"))
    canvas.setFont("HeiseiMin-W3", 12)
    canvas.drawString(40, 700, "東京")
    canvas.save()
    (house.work / "a.pdf").write_bytes(b"\r\n" + file.getvalue())
    ran = house.cli("run", "-m", LAB, "--attach", "a.pdf", "hi")
    assert "some pages' cannot be read" in ran.stderr
    gap = "[No text can be read here.]"
    pages = ["Name:\n[Field name: Ada Lovelace]", gap, f"Tokyo\n{gap}"]
    text = "".join(f"[Page {at}]\n{page}\n" for at, page in enumerate(pages, 1))
    assert text in lab.bodies[0]["messages"][1]["content"]


def test_a_pdf_that_the_server_rejects_or_would_reject_goes_as_text(house, claude):
    client = house.connect()
    assert "more than 100 pages" in notices(client.watched(CLAUDE, [document(pdf(*"x" * 101))]))[0]
    claude.rejects("The PDF specified was not valid.", lambda body: has(body, REPORT))
    assert "the server rejected it" in notices(client.watched(CLAUDE, [document(REPORT)]))[0]
    assert "4817" in json.dumps(claude.bodies[-1])


def test_a_long_pdf_is_cut_like_any_output_and_can_be_paged(house, narrow):
    narrow.tell("models", [{"context_window": 8000}])
    pages = ("\n".join(f"page {page} line {line}" for line in range(50)) for page in range(40))
    (house.work / "a.pdf").write_bytes(pdf(*pages))
    narrow.tell("plan", [{"calls": [["read", {"path": "a.pdf"}]]}])
    client = house.connect()
    [result] = client.tool_results(client.once(NARROW, "hi")["session_id"])
    assert len(result["content"]) < 9000 and "page 20 line 7" not in result["content"]
    path = result["content"].partition("the whole output in ")[2].partition("]")[0]
    assert "page 20 line 7" in open(path).read()  # noqa: SIM115


def test_a_guard_and_a_script_see_a_pdfs_text(house):
    permissions = ["providers.register", "tools.register", "tools.intercept"]
    guard = house.install("guard", permissions=permissions, hooks=[{"hook": "after_tool_call"}])
    (house.work / "a.pdf").write_bytes(REPORT)
    source = "return await tools.read({path: 'a.pdf'})"
    _, scripted = house.connect().results(
        script(("read", {"path": "a.pdf"}), ("code", {"source": source}))
    )
    assert REPORT_TEXT in scripted
    assert REPORT_TEXT in guard.received("hook.handle")[0]["params"]["tool_output"]


def test_a_piped_pdf_is_refused_with_a_way_that_works(house, lab):
    piped = {"input": REPORT, "encoding": None}
    assert b"--attach /dev/stdin" in house.cli("run", "-m", LAB, "hi", code=2, **piped).stderr
    house.cli("run", "-m", LAB, "--attach", "/dev/stdin", "hi", **piped)
    assert REPORT_TEXT in lab.bodies[0]["messages"][1]["content"]


def test_one_passing_rejection_costs_an_image_only_that_turn(house, lab):
    client = house.connect()
    session = client.once(LAB, [block(picture(1, 1))])["session_id"]
    lab.refuse(400, {"message": "Provider returned error"})
    assert [client.run(session, "more")["text"] for _ in range(2)] == ["fine"] * 2
    assert [has(body, picture(1, 1)) for body in lab.bodies] == [True, True, False, True]


def test_a_pdf_that_overflows_goes_as_text_before_anything_is_compacted(house, claude):
    claude.rejects("prompt is too long: 231000 tokens > 200000", lambda body: has(body, REPORT))
    events = house.connect().watched(CLAUDE, [document(REPORT)])
    assert (events[-1]["text"], of_type(events, "compacted")) == ("fine", [])
    assert "4817" in json.dumps(claude.bodies[-1])
