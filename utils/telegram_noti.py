"""Messages through a Telegram bot, set up with TELEGRAM_TOKEN and TELEGRAM_CHAT_ID."""

import logging
import os

from cyclegan_runner._internal.ground.log.secrets import redact, setting
from cyclegan_runner._internal.services.notify import bot_api
from cyclegan_runner._internal.services.notify.delivery import DeliveryError

__all__ = ["send_noti_to_telegram"]

log = logging.getLogger("runner")


def send_noti_to_telegram(text: str, *, photo: str | os.PathLike[str] | None = None) -> bool:
    """Sends one message, as a photo's caption if one is given. Returns whether it arrived, and never raises."""
    if not (setting("TELEGRAM_TOKEN") and setting("TELEGRAM_CHAT_ID")):
        return False
    try:
        bot_api.send(bot_api.own_chat(), str(text), photo)
    except DeliveryError as error:
        log.warning("Telegram message not delivered: %s", redact(str(error)))
        return False
    return True
