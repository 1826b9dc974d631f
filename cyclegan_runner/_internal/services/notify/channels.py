"""Sends a message on every channel that is set up: Telegram, Slack and Apprise."""

import functools
import html
import importlib.util
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import requests

from cyclegan_runner._internal.ground.log.secrets import dotenv_problem, redact, setting, split_urls
from cyclegan_runner._internal.services.notify import bot_api
from cyclegan_runner._internal.services.notify.delivery import (
    TIMEOUT_SECONDS,
    DeliveryError,
    post,
    proxies_for,
    shorten,
)

log = logging.getLogger("runner")

Channel = Callable[[str, str | None], None]
_TEXT_LIMIT = 3900


def channels() -> dict[str, Channel]:
    """Returns the function that sends a message on each channel that is set up, by the channel's name."""
    available: list[tuple[str, object, Channel]] = [
        ("Telegram", setting("TELEGRAM_TOKEN") and setting("TELEGRAM_CHAT_ID"), _telegram),
        ("Slack", setting("SLACK_WEBHOOK_URL"), _slack),
    ]
    urls = split_urls(setting("NOTIFY_URLS")) if importlib.util.find_spec("apprise") else []
    for number, url in enumerate(urls, start=1):  # Each is a channel, so each succeeds or fails alone.
        available.append(
            (f"Apprise URL {number}" if len(urls) > 1 else "Apprise", url, functools.partial(_apprise, url))
        )
    return {name: send for name, is_set, send in available if is_set}


def describe_channels() -> str:
    """Returns one line on where messages go, and on any channel that is only half set up."""
    names = list(channels())
    line = f"Notifications go to {', '.join(names)}." if names else "Notifications are off."
    if bool(setting("TELEGRAM_TOKEN")) != bool(setting("TELEGRAM_CHAT_ID")):
        line += " Telegram needs both TELEGRAM_TOKEN and TELEGRAM_CHAT_ID."
    elif not names:
        line += " To get messages, set TELEGRAM_TOKEN and TELEGRAM_CHAT_ID in .env."
    if setting("NOTIFY_URLS") and not importlib.util.find_spec("apprise"):
        line += " NOTIFY_URLS needs Apprise: pip install apprise."
    return line


def log_channels() -> None:
    if problem := dotenv_problem():
        log.warning("%s", problem)
    log.info("%s", describe_channels())


def notify(text: str, photo: str | None = None) -> dict[str, bool]:
    """Sends a message on all channels at once, and returns whether each delivered it."""
    text = redact(text)

    def attempt(name: str, send: Channel) -> bool:
        try:
            send(text, photo)
        except Exception as error:
            log.warning("%s message not delivered: %s", name, redact(str(error)))
            return False
        return True

    active = channels()
    with ThreadPoolExecutor() as threads:
        return dict(zip(active, threads.map(attempt, active, active.values()), strict=True))


def ping_heartbeat_url() -> None:
    if url := setting("HEARTBEAT_URL"):
        try:
            requests.get(url, timeout=TIMEOUT_SECONDS, proxies=proxies_for(url)).raise_for_status()
        except requests.RequestException as error:
            log.warning("HEARTBEAT_URL was not reached: %s", type(error).__name__)


def _telegram(text: str, photo: str | None) -> None:
    bot_api.send(bot_api.own_chat(), text, photo)


def _slack(text: str, _photo: str | None) -> None:
    """Sends the text alone, since a webhook takes no files."""
    body = {"text": html.escape(shorten(text, _TEXT_LIMIT), quote=False), "mrkdwn": False}
    response = post(setting("SLACK_WEBHOOK_URL"), json=body)
    if not response.ok:
        raise DeliveryError(f"{response.status_code} {response.text[:100]}. Check SLACK_WEBHOOK_URL.")


def _apprise(url: str, text: str, photo: str | None) -> None:
    import apprise

    logging.getLogger("apprise").disabled = True  # Its lines may hold parts of the URLs.
    service = apprise.Apprise.instantiate(url)
    if service is None:
        raise DeliveryError("Apprise does not know that URL of NOTIFY_URLS")
    if not apprise.Apprise(service).notify(
        body=shorten(text, min(_TEXT_LIMIT, service.body_maxlen)),
        body_format=apprise.NotifyFormat.TEXT,
        attach=photo if service.attachment_support else None,
    ):
        raise DeliveryError(f"{service.service_name} did not take it")
