"""Messages through a Telegram bot, set up with TELEGRAM_TOKEN and TELEGRAM_CHAT_ID."""

import io
import logging
import os

from cyclegan_runner._internal.notify import bot_api
from cyclegan_runner._internal.notify.delivery import DeliveryError, shorten
from cyclegan_runner._internal.secrets import redact, setting

__all__ = ["send_noti_to_telegram"]

log = logging.getLogger("runner")

_TEXT_LIMIT, _CAPTION_LIMIT, _PHOTO_SIDE = 4096, 1024, 2560


def send_noti_to_telegram(text: str, *, photo: str | os.PathLike[str] | None = None) -> bool:
    """Sends one message, as a photo's caption if one is given. Returns whether it arrived, and never raises."""
    if not (setting("TELEGRAM_TOKEN") and setting("TELEGRAM_CHAT_ID")):
        return False
    text = redact(str(text))
    try:
        if photo is None or not _send_photo(text, photo):
            bot_api.call("sendMessage", {"chat_id": setting("TELEGRAM_CHAT_ID"), "text": shorten(text, _TEXT_LIMIT)})
    except DeliveryError as error:
        log.warning("Telegram message not delivered: %s", redact(str(error)))
        return False
    return True


def _send_photo(caption: str, path: str | os.PathLike[str]) -> bool:
    """Returns False if the picture is the problem, so that the text can still go alone."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            image.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
            image.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=92)
        fields = {"chat_id": setting("TELEGRAM_CHAT_ID"), "caption": shorten(caption, _CAPTION_LIMIT)}
        bot_api.call("sendPhoto", fields, photo=jpeg.getvalue())
    except (OSError, Image.DecompressionBombError, bot_api.RefusedError):
        return False
    return True
