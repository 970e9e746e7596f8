"""`remember`, `recall` and `turnhouse memory`."""

from harness import script


def remember(text):
    return "remember", {"text": text}


def recall(query):
    return "recall", {"query": query}


def texts(house, *flags):
    return [memory["text"] for memory in house.json("memory", "list", *flags)["memories"]]


def test_notes_outlast_a_restart_and_belong_to_their_workspace(house):
    notes = ["Run the tests with make check", "Déployez le mardi", "テストは毎晩走る"]
    house.connect().results(script([remember(note) for note in notes]))
    house.cli("stop")
    client = house.connect()
    queries = ["how is testing run?", "deployez", "毎晩", 'NEAR( "x* AND -', "?"]
    found = client.results(script([recall(query) for query in queries]), approval="read_only")
    assert [each.rpartition("] ")[2] for each in found] == [
        *notes,
        "Nothing matches.",
        "Nothing matches.",
    ]
    (house.root / "other").mkdir()
    assert client.results(script(recall("tests")), cwd=str(house.root / "other")) == [
        "Nothing matches."
    ]


def test_the_user_can_list_and_delete_them(house):
    (house.root / "other").mkdir()
    client = house.connect()
    client.results(script([remember("apple"), remember("pear"), remember("pear")]))
    client.results(script(remember("plum")), cwd=str(house.root / "other"))
    assert (texts(house), texts(house, "--everywhere")) == (
        ["apple", "pear"],
        ["apple", "pear", "plum"],
    )
    house.cli("memory", "delete", "1")
    assert client.results(script(recall("apple"))) == ["Nothing matches."]
    house.cli("memory", "delete", "1", code=2)
    house.cli("memory", "delete", "--all")
    assert texts(house, "--everywhere") == ["plum"]


def test_it_is_bounded(house):
    client = house.connect()
    assert "input is invalid" in client.results(script(remember("x" * 4001)))[0]
    for start in range(0, 1010, 101):
        client.results(script([remember(str(n)) for n in range(start, start + 101)], "say done"))
    assert texts(house) == [str(n) for n in range(10, 1010)]


def test_successful_calls_are_recorded_only_if_the_user_opts_in(house):
    prompt = script([("shell", {"command": "echo $((6 * 7))"}), ("shell", {"command": "false"})])
    house.connect().results(prompt)
    assert texts(house) == []
    house.cli("stop")
    house.configure("[tools]\nrecord_calls = true\n")
    house.connect().results(prompt)
    assert texts(house) == ['shell {"command":"echo $((6 * 7))"}']
    assert "[tool_call," in house.connect().results(script(recall("echo")))[0]
