"""The types of the services' own SDKs, which the mocks are held to.

Each SDK takes a second or more to import, so a type is named by a string, and loaded on first use.
"""

import json
from functools import cache
from importlib import import_module

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

CHAT_REQUEST = "openai.types.chat.completion_create_params.CompletionCreateParamsStreaming"
MESSAGES_REQUEST = "anthropic.types.message_create_params.MessageCreateParamsStreaming"
RESPONSES_REQUEST = "openai.types.responses.response_create_params.ResponseCreateParamsStreaming"


class Closed(GenerateJsonSchema):
    """Allows no field that a type does not declare. The SDKs would pass one on unchecked."""

    def typed_dict_schema(self, schema):
        return super().typed_dict_schema(schema) | {"additionalProperties": False}

    def model_schema(self, schema):
        return super().model_schema(schema) | {"additionalProperties": False}

    def is_instance_schema(self, schema):
        """Such as an open file, which JSON cannot be."""
        return {"not": {}}

    def emit_warning(self, kind, detail):
        pass


def load(name):
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(module), attribute)


@cache
def adapter(name):
    return TypeAdapter(load(name))


@cache
def validator(name):
    return Draft202012Validator(adapter(name).json_schema(schema_generator=Closed))


def check(name, value):
    error = best_match(validator(name).iter_errors(value))
    assert error is None, f"not a {name}, at {error.json_path}: {error.message[:500]}"


def build(name, /, **fields):
    """The JSON of an SDK's type, made by that type."""
    value = adapter(name).validate_python(fields)
    options = {"by_alias": True, "exclude_unset": True, "warnings": False}
    return json.loads(adapter(name).dump_json(value, **options))
