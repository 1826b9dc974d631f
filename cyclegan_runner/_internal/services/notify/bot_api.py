"""Calls to Telegram's Bot API."""

import io
import os
from typing import IO, Any

from cyclegan_runner._internal.ground.log.secrets import redact, setting
from cyclegan_runner._internal.services.notify.delivery import DeliveryError, post, shorten

_TEXT_LIMIT, _CAPTION_LIMIT, _PHOTO_SIDE = 4096, 1024, 2560
_ADVICE = {
    400: " Check TELEGRAM_CHAT_ID and TELEGRAM_TOPIC_ID.",
    401: " Check TELEGRAM_TOKEN.",
    403: " Open the bot's chat and press Start.",
    404: " Check TELEGRAM_TOKEN.",
    409: " Telegram hands a bot's messages to one reader only, and another has them: a second `bot` with this token, "
    "on any machine, or a webhook. End that one, or ask @BotFather for a second bot.",
}

Photo = str | os.PathLike[str] | IO[bytes]


class RefusedError(DeliveryError):
    """Telegram answered, and said no."""

    def __init__(self, code: int, description: str, upgraded_id: int | None) -> None:
        super().__init__(description)
        self.code, self.upgraded_id = code, upgraded_id


def own_chat() -> dict[str, Any]:
    """Returns the fields that address a message to the configured chat, and to its topic if one is set."""
    topic = setting("TELEGRAM_TOPIC_ID")
    return {"chat_id": setting("TELEGRAM_CHAT_ID")} | ({"message_thread_id": topic} if topic else {})


def send(fields: dict[str, Any], text: str, photo: Photo | None = None) -> None:
    """Sends the text as the photo's caption, or alone if the photo fails in any way."""
    text = redact(text)
    if photo is None or not _send_photo(fields | {"caption": shorten(text, _CAPTION_LIMIT)}, photo):
        call("sendMessage", fields | {"text": shorten(text, _TEXT_LIMIT)})


def recent_chats() -> list[str]:
    """Returns a line for `.env` for each chat and topic that has lately written to the bot."""
    lines = []
    for event in (event for update in call("getUpdates", {}) for event in update.values() if isinstance(event, dict)):
        if chat := event.get("chat"):
            name = chat.get("title") or chat.get("username") or chat.get("first_name", "")
            lines.append(f"TELEGRAM_CHAT_ID={chat['id']}    # {name}")
            if event.get("is_topic_message"):
                lines.append(f"TELEGRAM_TOPIC_ID={event['message_thread_id']}    # to write to that topic of {name}")
    return list(dict.fromkeys(lines))


def upgraded_id(chat: str) -> int | None:
    """Returns the chat's new id if it has become a supergroup, or else None.

    Telegram tells only a sender, so this sends "typing…".
    """
    try:
        call("sendChatAction", {"chat_id": chat, "action": "typing"}, follow_move=False)
    except RefusedError as error:
        return error.upgraded_id
    return None


def call(method: str, fields: dict[str, Any], photo: bytes | None = None, follow_move: bool = True) -> Any:
    """Calls a Bot API method and returns its result. With `follow_move`, it follows a group to its new id."""
    api = (setting("TELEGRAM_API_URL") or "https://api.telegram.org").rstrip("/")
    body: dict[str, Any] = {"data": fields, "files": {"photo": ("samples.jpg", photo)}} if photo else {"json": fields}
    response = post(f"{api}/bot{setting('TELEGRAM_TOKEN')}/{method}", setting("TELEGRAM_PROXY"), **body)
    code = response.status_code
    try:
        reply = dict(response.json())
    except (ValueError, TypeError):
        raise DeliveryError(f"HTTP {code}, and not from a Bot API. Check TELEGRAM_API_URL.") from None
    if reply.get("ok"):
        return reply.get("result")
    if (chat := (reply.get("parameters") or {}).get("migrate_to_chat_id")) and follow_move:
        return call(method, fields | {"chat_id": chat}, photo, follow_move=False)
    raise RefusedError(code, f"{code} {reply.get('description')}.{_ADVICE.get(code, '')}", chat)


def _send_photo(fields: dict[str, Any], photo: Photo) -> bool:
    from PIL import Image

    try:
        with Image.open(photo) as image:
            image.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
            image.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=92)
        call("sendPhoto", fields, photo=jpeg.getvalue())
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, DeliveryError):
        return False
    return True
