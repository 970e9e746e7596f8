"""`[aliases]`, wherever a model is named."""

import pytest

from harness import NARROW, SCRIPT, script

ALIASES = f'[aliases]\nfast = "{SCRIPT}"\n"f*" = "{NARROW}"\n"far-*" = "{SCRIPT}"\n'


def called(house):
    return [it["plugin_id"] for it in house.audit("provider_intent")]


def test_a_name_comes_before_the_longest_pattern(house, narrow):
    house.configure('model = "fast"\n' + ALIASES)
    for options in ([], ["-m", "fast"], ["-m", "far-1.5:8b"], ["-m", "fine"]):
        house.cli("run", *options, "say hi")
    assert called(house) == ["script"] * 3 + ["narrow"]
    assert house.json("models")["aliases"]["fast"] == SCRIPT
    assert house.json("models", "fast")["models"][0]["id"] == SCRIPT


def test_fallbacks_children_profiles_and_workflows_take_one(house, narrow):
    house.configure(ALIASES + f'sonnet = "{NARROW}"')
    for folder, name, text in [
        ("agents", "p.md", "---\nmodel: sonnet\n---"),
        ("workflows", "w.toml", '[steps.a]\nprompt = "hi"\nmodel = "fine"'),
    ]:
        (house.home / folder).mkdir()
        (house.home / folder / name).write_text(text)
    client = house.connect()
    client.once("fast", "err no", fallback_models=["fine"])
    for child in ({"model": "fine"}, {"profile": "p"}):
        client.once("fast", script(("agent", {"prompt": "hi"} | child)), approval="auto")
    client.call("workflow.run", session_id=client.session("fast"), name="w")
    assert called(house).count("narrow") == 4


def test_the_policy_judges_the_real_model(house):
    house.configure(ALIASES)
    house.govern('models = ["openai:*"]')
    assert SCRIPT in house.cli("run", "-m", "fast", "say hi", code=3).stderr


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (f'[aliases]\n"a:b:c" = "{SCRIPT}"', "line 2: an alias is one word"),
        ('[aliases]\na = "b"', "line 2: an alias stands for a whole"),
        (f'[aliases]\ngpt-5.2 = "{SCRIPT}"', "line 2: an alias stands for a whole"),
        ('[tools]\n\nreflection_model = "slow"', "line 3: a model id is"),
    ],
)
def test_a_mistake_has_its_line(house, config, words):
    house.home.mkdir()
    (house.home / "config.toml").write_text(config)
    assert words in house.cli("doctor", code=1).stdout
