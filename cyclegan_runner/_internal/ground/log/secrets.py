"""Reads settings from the environment or `.env`, and keeps secrets out of all other text."""

import io
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from dotenv import dotenv_values

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.syntax import decode

HIDDEN = "<secret>"
_SECRETS = (
    *("TELEGRAM_TOKEN", "SLACK_WEBHOOK_URL", "NOTIFY_URLS", "HEARTBEAT_URL", "SERVE_PASSWORD"),
    *("WANDB_API_KEY", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN"),
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s:@]*:[^/\s]+(?=@)")
_PROXIES = ("TELEGRAM_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "https_proxy", "http_proxy", "all_proxy")
_TOKEN_OR_WEBHOOK = re.compile(r"(?<!\d)\d{6,16}:[\w-]{30,}|https://hooks\.slack\.com/services/[\w/]+")
_SECRET_OPTION = re.compile(r"(?i)(^|[_.-])(token|secret|password|api_?key)$")

_from_config: set[str] = set()


def setting(name: str) -> str:
    """Returns a setting, from the environment if it is there, even empty, and otherwise from `.env`.

    `.env` is never loaded into the environment, where `ps` could show it.
    """
    return os.environ.get(name, _dotenv().get(name) or "").strip()


def dotenv_settings(prefix: str) -> dict[str, str]:
    """Returns the settings in `.env` whose names start with `prefix`, apart from those that the environment sets."""
    return {name: v for name, v in _dotenv().items() if name.startswith(prefix) and v and name not in os.environ}


def dotenv_problem() -> str | None:
    """Returns why `.env` is being ignored, or None if it is not."""
    try:
        _read_dotenv()
    except UnicodeError:
        return ".env is ignored, because it is not UTF-8 or UTF-16 text. Save it as UTF-8."
    except PermissionError:
        return ".env is ignored, because this user may not read it."
    except OSError:  # There is no .env, or it is a folder, such as a virtual environment.
        pass
    return None


def split_urls(text: str) -> list[str]:
    return [url for url in re.split(r"[\s,]+(?=\w+://)", text.strip()) if url]


def note_secrets(settings: tree.Tree) -> None:
    """Finds the secrets in a config, so that `redact` hides them too: tokens, and options such as `password`."""
    for key, value in tree.leaves(settings):
        _from_config.update(_TOKEN_OR_WEBHOOK.findall(str(value)), _URL_LOGIN.findall(str(value)))
        if isinstance(value, str) and len(value) >= 8 and _SECRET_OPTION.search(key[-1]) and value != HIDDEN:
            _from_config.add(value)


def secret_values() -> list[str]:
    """Returns each secret in the forms that error messages show it in, longest first."""
    from_file = _dotenv()
    forms = set(_from_config)
    for name in _SECRETS:
        for value in split_urls(os.environ.get(name, "")) + split_urls(from_file.get(name) or ""):
            forms |= {value, quote(value), quote(value, safe=":/")}
            if "://" in value and "[" not in value and len(path := urlsplit(value).path) > 8:
                forms.add(path)
    for name in (*_PROXIES, "MLFLOW_TRACKING_URI"):  # Only the `user:password` part of these is secret.
        forms |= {url.rpartition("@")[0].rpartition("://")[2] for url in (os.getenv(name), from_file.get(name)) if url}
    return sorted((form for form in forms if len(form) >= 5), key=len, reverse=True)


def redact(text: str) -> str:
    """Replaces each known secret in the text, and anything shaped like a bot token or a Slack webhook."""
    return _without(text, secret_values())


def redact_all(value: Any) -> Any:
    """Returns a copy of nested dicts and lists, with each text in them redacted."""
    secrets = secret_values()

    def copy(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: copy(inner) for name, inner in part.items()}
        if isinstance(part, list):
            return list(map(copy, part))
        return _without(part, secrets) if isinstance(part, str) else part

    return copy(value)


def _without(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return _TOKEN_OR_WEBHOOK.sub(HIDDEN, text)


def _dotenv() -> dict[str, str | None]:
    try:
        return _read_dotenv()
    except (OSError, UnicodeError):
        return {}


def _read_dotenv() -> dict[str, str | None]:
    return dotenv_values(stream=io.StringIO(decode(Path(".env").read_bytes()), newline=None), interpolate=False)
