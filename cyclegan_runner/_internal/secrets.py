"""Notification settings, from the environment or `.env`, and keeping them out of all other text."""

import io
import os
import re
from pathlib import Path
from urllib.parse import quote, urlsplit

from dotenv import dotenv_values

from cyclegan_runner._internal.config.syntax import decode

_SECRETS = ("TELEGRAM_TOKEN", "SLACK_WEBHOOK_URL", "NOTIFY_URLS", "HEARTBEAT_URL")


def setting(name: str) -> str:
    """A notification setting, from the environment if it is there, even empty, and otherwise from `.env`.

    `.env` is never loaded into the environment, where `ps` could show it.
    """
    return os.environ.get(name, _dotenv().get(name) or "").strip()


def split_urls(text: str) -> list[str]:
    return [url for url in re.split(r"[\s,]+(?=\w+://)", text.strip()) if url]


def secret_values() -> list[str]:
    """Each secret in the forms that error messages show it in, longest first."""
    from_file = _dotenv()
    forms = set()
    for name in _SECRETS:
        for value in split_urls(os.environ.get(name, "")) + split_urls(from_file.get(name) or ""):
            forms |= {value, quote(value), quote(value, safe=":/")}
            if "://" in value and "[" not in value and len(path := urlsplit(value).path) > 8:
                forms.add(path)
    return sorted((form for form in forms if len(form) >= 5), key=len, reverse=True)


def redact(text: str) -> str:
    for secret in secret_values():
        text = text.replace(secret, "<secret>")
    return text


def _dotenv() -> dict[str, str | None]:
    try:
        return dotenv_values(stream=io.StringIO(decode(Path(".env").read_bytes()), newline=None), interpolate=False)
    except (OSError, UnicodeError):
        return {}
