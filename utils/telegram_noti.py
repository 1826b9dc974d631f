"""Messages through a Telegram bot, set up with TELEGRAM_TOKEN and TELEGRAM_CHAT_ID."""

import logging
import os

from cyclegan_runner._internal.ground.log.secrets import redact, setting
from cyclegan_runner._internal.services.notify import bot_api
from cyclegan_runner._internal.services.notify.delivery import DeliveryError

__all__ = ["send_noti_to_telegram"]

log = logging.getLogger("runner")


def send_noti_to_telegram(text: str, *, photo: str | os.PathLike[str] | None = None) -> bool:
    """Sends one Telegram message. It never raises.

    Args:
        text: The message, or the photo's caption.
        photo: An image file to send with it.

    Returns:
        Whether it arrived. False if TELEGRAM_TOKEN or TELEGRAM_CHAT_ID is not set.
    """
    if not (setting("TELEGRAM_TOKEN") and setting("TELEGRAM_CHAT_ID")):
        return False
    try:
        bot_api.send(bot_api.own_chat(), str(text), photo)
    except DeliveryError as error:
        log.warning("Telegram message not delivered: %s", redact(str(error)))
        return False
    return True
