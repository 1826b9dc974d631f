"""Fetches the bot's updates from Telegram, checks who sent them, and sends the answers."""

import contextlib
import re
import time
from typing import Any, NoReturn

from cyclegan_runner._internal.entry.bot.answers import COMMANDS, Answers
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.log.secrets import dotenv_problem, setting
from cyclegan_runner._internal.ground.system.processes import backed_off
from cyclegan_runner._internal.services.notify import bot_api
from cyclegan_runner._internal.services.notify.delivery import DeliveryError
from cyclegan_runner.utils.errors import UsageError

Update = dict[str, Any]
_POLL_SECONDS = 15  # Less than a request's own timeout.
_LONGEST_PAUSE_SECONDS = 15


class Listener:
    """Polls Telegram, and answers the commands and button presses of the allowed chat and users."""

    def __init__(self, answers: Answers) -> None:
        self._started = time.time()
        self._answers, self._chat = answers, setting("TELEGRAM_CHAT_ID")
        self._other_supergroups: set[str] = set()
        if not (self._chat and setting("TELEGRAM_TOKEN")):
            raise UsageError(dotenv_problem() or "the bot needs TELEGRAM_TOKEN and TELEGRAM_CHAT_ID in .env.")
        self._users = setting("TELEGRAM_USER_IDS").replace(",", " ").split()
        if not all(user.isdecimal() for user in self._users):
            raise UsageError("TELEGRAM_USER_IDS takes numbers, separated by commas. The bot logs each sender's.")
        self._offset = 0
        self._username: str | None = None
        self._has_polled = False

    def listen(self) -> NoReturn:
        problem, pause = None, 0.0
        while True:
            began = time.monotonic()
            try:
                self._poll()
            except DeliveryError as error:
                if isinstance(error, bot_api.RefusedError) and error.code in (401, 404):
                    raise UsageError(f"Telegram: {error}") from None
                if str(error) != problem:
                    log.warning("Telegram: %s. Trying again until it works.", str(error).rstrip("."))
                problem, pause = str(error), backed_off(pause, 1, _LONGEST_PAUSE_SECONDS)
            else:
                if problem:
                    log.info("Telegram answers again.")
                problem, pause = None, 0
            time.sleep(max(pause, began + 0.2 - time.monotonic()))

    def _poll(self) -> None:
        wanted = {"offset": self._offset, "allowed_updates": ["message", "callback_query"]}
        updates = bot_api.call("getUpdates", wanted | {"timeout": _POLL_SECONDS if self._has_polled else 0})
        if not self._has_polled:
            self._introduce()
        for update in updates:
            self._offset = update["update_id"] + 1
            try:
                self._on_update(update)
            except Exception as error:  # One damaged run or lost reply must not end the bot.
                log.warning("a command was not answered: %s", error)
        if not self._has_polled:
            log.info("Listening to chat %s. Send /status there. Ctrl-C ends the bot, and no run.", self._chat)
        self._has_polled = True

    def _introduce(self) -> None:
        with contextlib.suppress(DeliveryError):
            self._username = dict(bot_api.call("getMe", {})).get("username")
            menu = [{"command": name, "description": meaning} for name, meaning in COMMANDS.items()]
            bot_api.call("setMyCommands", {"commands": menu})

    def _on_update(self, update: Update) -> None:
        if (press := update.get("callback_query")) and self._is_allowed(press.get("message", {}), press):
            self._on_button(press)
        elif (message := update.get("message")) and self._is_allowed(message, message):
            self._on_message(message)

    def _is_allowed(self, message: Update, sent: Update) -> bool:
        chat, user = message.get("chat", {}), str(sent.get("from", {}).get("id"))
        self._follow_upgrade(message)
        is_ours = self._chat in (str(chat.get("id")), f"@{chat.get('username')}")
        if is_ours and (not self._users or user in self._users):
            return True
        log.info("Ignored user %s in chat %s.", user, chat.get("id"))
        return False

    def _follow_upgrade(self, message: Update) -> None:
        """Follows the group to its new id if it becomes a supergroup. Telegram says so in a message, or when asked."""
        chat, new_id = str(message.get("chat", {}).get("id")), None
        if chat == self._chat:
            new_id = message.get("migrate_to_chat_id")
        elif str(message.get("migrate_from_chat_id")) == self._chat:
            new_id = chat
        elif chat.startswith("-100") and chat not in self._other_supergroups:  # The upgrade may be days old.
            new_id = bot_api.upgraded_id(self._chat)
            self._other_supergroups.add(chat)
        if new_id:
            self._chat = str(new_id)
            log.info("The group has become a supergroup. Its line for .env is now TELEGRAM_CHAT_ID=%s", new_id)

    def _on_message(self, message: Update) -> None:
        match = re.fullmatch(r"/(\w+)(?:@(\w+))?(?:\s+(.*))?", message.get("text", "").strip(), re.DOTALL)
        if not match or (match[2] and self._username and match[2].lower() != self._username.lower()):
            return
        # Telegram's dates are whole seconds. In the second of the start, only what the first poll found is old.
        if message["date"] < (int(self._started) if self._has_polled else self._started):
            log.info("Dropped /%s, which was sent before the bot started.", match[1])
            return
        log.info("/%s from user %s", match[1], message.get("from", {}).get("id"))
        answer = self._answers.to_command(match[1].lower(), match[3] or "")
        fields = {"chat_id": message["chat"]["id"]}
        if message.get("is_topic_message"):
            fields["message_thread_id"] = message["message_thread_id"]
        if answer.buttons:
            fields["reply_markup"] = {"inline_keyboard": [answer.buttons]}
        bot_api.send(fields, answer.text, answer.photo)

    def _on_button(self, press: Update) -> None:
        try:
            text = self._answers.to_button(press.get("data"))
        except OSError as error:
            text = f"The run's folder cannot be written to: {error.strerror}."
        with contextlib.suppress(bot_api.RefusedError):  # Telegram takes no answer to a press that has waited long.
            bot_api.call("answerCallbackQuery", {"callback_query_id": press["id"]})
        place = {"chat_id": press["message"]["chat"]["id"], "message_id": press["message"]["message_id"]}
        bot_api.call("editMessageText", place | {"text": text})
