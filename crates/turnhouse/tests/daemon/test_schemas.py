"""The JSON Schemas in docs/schemas: that they are current, and that they tell the truth."""

import json
import re
import tomllib

import pytest
from jsonschema import Draft202012Validator

from harness import PROBE, rounds
from harness.house import REPOSITORY

FOLDER = REPOSITORY / "docs/schemas"


def validator(name, result_of=None):
    schema = json.loads((FOLDER / f"{name}.json").read_text())
    if result_of:
        schema = schema["results"][result_of] | {"$defs": schema["$defs"]}
    return Draft202012Validator(schema)


@pytest.mark.parametrize("name", ["api", "protocol", "manifest", "config"])
def test_the_stored_schema_is_the_one_that_the_types_give(house, name):
    printed = house.cli("schema", name).stdout
    advice = f"run `turnhouse schema {name} > docs/schemas/{name}.json`"
    assert printed == (FOLDER / f"{name}.json").read_text(), advice
    Draft202012Validator.check_schema(json.loads(printed))


def test_real_traffic_matches_the_schemas(house, probe):
    client, api = house.connect(), validator("api")

    def call(method, **params):
        api.validate({"method": method, "params": params})
        result = client.call(method, **params)
        validator("api", method).validate(result)
        return result

    session = call("session.create", model=PROBE, cwd=str(house.work), approval="auto")
    subscription = call("session.subscribe", **session)
    call("turn.run", prompt=rounds({"calls": [["acme_peek", {}], ["list", {}]]}, {}), **session)
    for event in client.until("turn_finished"):
        params = {"subscription": subscription, "result": event}
        api.validate({"method": "session.event", "params": params})
    call("session.get", **session)
    call("session.unsubscribe", subscription=subscription)
    for method in ["daemon.status", "session.list", "extension.list", "tool.list", "audit.list"]:
        call(method)
    assert not api.is_valid({"method": "turn.start", "params": session})
    assert not api.is_valid({"method": "session.create", "params": {"modle": PROBE}})

    received = probe.received()
    assert {"initialize", "provider.stream", "tool.call"} <= {each["method"] for each in received}
    for message in received:
        validator("protocol").validate(message)


def test_the_shipped_config_and_manifests_match_the_schemas():
    text = re.sub(r"(?m)^#(?=\S)", "", (REPOSITORY / "config/config.toml").read_text())
    validator("config").validate(tomllib.loads(text))
    assert not validator("config").is_valid({"limits": {"max_round": 1}})

    manifests = list(REPOSITORY.glob("extensions/kits/*/examples/*/extension.json"))
    assert manifests
    for path in manifests:
        validator("manifest").validate(json.loads(path.read_text()))
    assert not validator("manifest").is_valid({"command": "x", "permissions": ["tools"]})
