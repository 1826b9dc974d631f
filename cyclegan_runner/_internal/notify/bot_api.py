"""Calls to Telegram's Bot API."""

from typing import Any

from cyclegan_runner._internal.notify.delivery import DeliveryError, post
from cyclegan_runner._internal.secrets import setting

_ADVICE = {
    400: " Check TELEGRAM_CHAT_ID.",
    401: " Check TELEGRAM_TOKEN.",
    403: " Open the bot's chat and press Start.",
    404: " Check TELEGRAM_TOKEN.",
}


class RefusedError(DeliveryError):
    """Telegram answered, and said no."""


def recent_chats() -> dict[str, str]:
    """The chats that have lately written to the bot: their names by id."""
    events = (event for update in call("getUpdates", {}) for event in update.values() if isinstance(event, dict))
    chats = (event["chat"] for event in events if "chat" in event)
    return {str(chat["id"]): chat.get("title") or chat.get("username") or chat.get("first_name", "") for chat in chats}


def call(method: str, fields: dict[str, Any], photo: bytes | None = None, follow_move: bool = True) -> Any:
    api = (setting("TELEGRAM_API_URL") or "https://api.telegram.org").rstrip("/")
    url = f"{api}/bot{setting('TELEGRAM_TOKEN')}/{method}"
    response = post(url, data=fields, files={"photo": ("samples.jpg", photo)}) if photo else post(url, json=fields)
    try:
        reply = dict(response.json())
    except (ValueError, TypeError):
        raise RefusedError(f"HTTP {response.status_code}, and not from a Bot API. Check TELEGRAM_API_URL.") from None
    if reply.get("ok"):
        return reply.get("result")
    if follow_move and (chat := (reply.get("parameters") or {}).get("migrate_to_chat_id")):
        return call(method, fields | {"chat_id": chat}, photo, follow_move=False)
    raise RefusedError(f"{response.status_code} {reply.get('description')}.{_ADVICE.get(response.status_code, '')}")
