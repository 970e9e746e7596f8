"""Each verb of the `script` provider gives the reply that docs/reference/providers.md states."""

from harness import BUILT_IN, SCRIPT

READ = 'tool read {"path": "a;;b&&c"}'
REPLIES = {
    "say a b": "a b",
    "say a && say b": "a\nb",
    "not a verb": "not a verb",
    READ: "file",
    f"{READ} && {READ} ;; results": "file\nfile",
    f"{READ};;say end": "end",
    "tools": ",".join(BUILT_IN),
    "body\nline 2\nline 3": "line 2\nline 3",
    "model": SCRIPT,
    "find file": "no",
    f"{READ} ;; find file": "yes",
    "sys workspace": "yes",
    "sys banana": "no",
    "tag b some text": "<b>some text</b>",
    'emit {"a": "&&"}': '{"a":"&&"}',
    "sleep 1 ;; say rested": "rested",
    "flood 3 2": "xxxxxx",
}


def test_replies(house):
    (house.work / "a;;b&&c").write_text("file")
    client = house.connect()
    assert {prompt: client.once(SCRIPT, prompt)["text"] for prompt in REPLIES} == REPLIES


def test_errors(house):
    client = house.connect()
    assert client.once(SCRIPT, "err no luck")["error"]["detail"] == "no luck"
    assert "tool NAME {JSON object}" in client.once(SCRIPT, "tool read {")["error"]["detail"]
