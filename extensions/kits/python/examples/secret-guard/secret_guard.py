"""Keeps secrets out of every request to a model. Install it with `ext install secret-guard`.

It knows a secret by its shape, so it misses one that has none. In config.toml:

    [extensions.secret-guard.config]
    action = "block"                 # by default "redact"
    patterns = ['ACME-[0-9]{12}']    # more secrets, as Python's regular expressions
    skip_models = ["local:*"]        # those that may see secrets
"""

import re
from fnmatch import fnmatchcase
from functools import partial

from turnhouse import Extension, Failure, HookAction, HookEvent

extension = Extension()

# If a pattern has a group, only that is the secret.
SHAPES = {
    "private key": r"-----BEGIN [A-Z ]{0,24}PRIVATE KEY[A-Z ]{0,8}-----"
    r"(?s:.*?)(?:-----END [A-Z ]{1,48}-----|\Z)",
    "API key": r"\b(?:sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|AIza[\w-]{35}"
    r"|(?:gsk_|xai-|hf_|npm_)[A-Za-z0-9]{30,}|pypi-[\w-]{50,})",
    "AWS key": r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "GitHub token": r"\b(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{22,})",
    "GitLab token": r"\bglpat-[\w-]{20,}",
    "Slack token": r"\bxox[abeprs]-[\w-]{10,}|hooks\.slack\.com/services/[\w/]{20,}",
    "JSON web token": r"(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",
    "password in a URL": r"://[^\s:/@]{0,256}:(?![$<{*])([^\s/@]{3,256})@",
    "bearer token": r"(?i)\bauthorization['\"]?\s{0,4}[:=]\s{0,4}['\"]?(?:bearer|basic) "
    r"([\w.+/=~-]{16,})",
    # In quotes, or as a shell or a .env file sets it.
    "password": r"""(?i:passw(?:or)?d)['"]?[ \t]{0,4}[:=][ \t]{0,4}['"]"""
    r"""(?![$<{*\[])([^\s'"]{6,256})['"]"""
    r"""|PASSW(?:OR)?D=(?![$<{*\['"])(\S{6,256})""",
    # A value with no digit is far more often a name in a program.
    "secret": r"(?i)(?:secret|token|passw(?:or)?d|(?:api|access|secret|private)[_-]?key)"
    r"['\"]?[ \t]{0,4}[:=][ \t]{0,4}['\"]?(?=[\w+/=-]{0,256}\d)([\w+/=-]{16,}+)(?![.(\[])",
}


def marked(kind: str, found: re.Match[str]) -> str:
    start, end = found.span(found.lastindex or 0)
    text = found.string
    return f"{text[found.start() : start]}[redacted {kind}]{text[end : found.end()]}"


def setting(key: str) -> list[str]:
    value = extension.config.get(key, [])
    return [value] if isinstance(value, str) else list(value)


@extension.hook("before_request")
async def guard(event: HookEvent) -> HookAction | None:
    action = extension.config.get("action", "redact")
    if action not in ("redact", "block"):
        raise Failure('its `action` must be "redact" or "block"')
    if any(fnmatchcase(event["data"]["model"], model) for model in setting("skip_models")):
        return None
    text = event["message"] or ""
    for kind, pattern in [*SHAPES.items(), *(("secret", each) for each in setting("patterns"))]:
        text, count = re.subn(pattern, partial(marked, kind), text)
        if count and action == "block":
            return {"action": "block", "reason": f"it has a secret ({kind})"}
    return None if text == event["message"] else {"action": "replace", "output": text}


extension.serve()
