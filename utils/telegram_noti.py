"""Messages through a Telegram bot, set up with TELEGRAM_TOKEN and TELEGRAM_CHAT_ID."""

import io
import logging
import os
from typing import Any

from cyclegan_runner._internal.notify.delivery import DeliveryError, post, shorten
from cyclegan_runner._internal.secrets import redact, setting

__all__ = ["send_noti_to_telegram"]

log = logging.getLogger("runner")

_TEXT_LIMIT, _CAPTION_LIMIT, _PHOTO_SIDE = 4096, 1024, 2560
_ADVICE = {
    400: " Check TELEGRAM_CHAT_ID.",
    401: " Check TELEGRAM_TOKEN.",
    403: " Open the bot's chat and press Start.",
    404: " Check TELEGRAM_TOKEN.",
}


class _RefusedError(DeliveryError):
    """Telegram answered, and said no."""


def send_noti_to_telegram(text: str, *, photo: str | os.PathLike[str] | None = None) -> bool:
    """Sends one message, as a photo's caption if one is given. Returns whether it arrived, and never raises."""
    if not (setting("TELEGRAM_TOKEN") and setting("TELEGRAM_CHAT_ID")):
        return False
    text = redact(str(text))
    try:
        if photo is None or not _send_photo(text, photo):
            _call("sendMessage", {"chat_id": setting("TELEGRAM_CHAT_ID"), "text": shorten(text, _TEXT_LIMIT)})
    except DeliveryError as error:
        log.warning("Telegram message not delivered: %s", redact(str(error)))
        return False
    return True


def _recent_chats() -> dict[str, str]:
    """The chats that have lately written to the bot: their names by id."""
    events = (event for update in _call("getUpdates", {}) for event in update.values() if isinstance(event, dict))
    chats = (event["chat"] for event in events if "chat" in event)
    return {str(chat["id"]): chat.get("title") or chat.get("username") or chat.get("first_name", "") for chat in chats}


def _send_photo(caption: str, path: str | os.PathLike[str]) -> bool:
    """False if the picture is the problem, so that the text can still go alone."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            image.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
            image.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=92)
        fields = {"chat_id": setting("TELEGRAM_CHAT_ID"), "caption": shorten(caption, _CAPTION_LIMIT)}
        _call("sendPhoto", fields, photo=jpeg.getvalue())
    except (OSError, _RefusedError):
        return False
    return True


def _call(method: str, fields: dict[str, Any], photo: bytes | None = None, follow_move: bool = True) -> Any:
    api = (setting("TELEGRAM_API_URL") or "https://api.telegram.org").rstrip("/")
    url = f"{api}/bot{setting('TELEGRAM_TOKEN')}/{method}"
    response = post(url, data=fields, files={"photo": ("samples.jpg", photo)}) if photo else post(url, json=fields)
    try:
        reply = dict(response.json())
    except (ValueError, TypeError):
        raise _RefusedError(f"HTTP {response.status_code}, and not from a Bot API. Check TELEGRAM_API_URL.") from None
    if reply.get("ok"):
        return reply.get("result")
    if follow_move and (chat := (reply.get("parameters") or {}).get("migrate_to_chat_id")):
        return _call(method, fields | {"chat_id": chat}, photo, follow_move=False)
    raise _RefusedError(f"{response.status_code} {reply.get('description')}.{_ADVICE.get(response.status_code, '')}")
