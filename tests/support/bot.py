"""A server on loopback that answers as Telegram's Bot API does, and takes webhooks and pings too."""

import email
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "123456:very-SECRET-token"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.pings.append(self.path)
        self.answer(200, {})

    def do_POST(self):
        bot = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "multipart" in self.headers["Content-Type"]:
            form = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
            fields = {
                p.get_param("name", header="content-disposition"): p.get_payload(decode=True)
                for p in form.get_payload()
            }
            fields["text"] = fields["caption"].decode()
        else:
            fields = json.loads(body)
        method = self.path.rpartition("/")[2]
        if upgraded := bot.upgraded.get(str(fields.get("chat_id"))):
            return self.answer(400, {"ok": False, "error_code": 400, "parameters": {"migrate_to_chat_id": upgraded}})
        if method in bot.quiet_methods and f"/bot{TOKEN}/" in self.path and not bot.replies:
            bot.calls.append(method)
            return self.answer(200, {"ok": True, "result": bot.quiet_methods[method](fields)})
        bot.attempts.append((time.monotonic(), fields))
        time.sleep(bot.delay)
        limit = 1024 if "photo" in fields else 4096
        if bot.replies:
            self.answer(*bot.replies.pop(0))
        elif self.path.startswith("/bot") and not self.path.startswith(f"/bot{TOKEN}/"):
            self.answer(401, {"ok": False, "error_code": 401, "description": "Unauthorized"})
        elif len(fields.get("text", "").encode("utf-16-le")) > 2 * limit:
            self.answer(400, {"ok": False, "error_code": 400, "description": "Bad Request: message is too long"})
        else:
            bot.messages.append(fields | {"path": self.path})
            self.answer(200, {"ok": True, "result": {}})

    def answer(self, code, reply, headers=()):
        data = json.dumps(reply).encode()
        self.send_response(code)
        for name, value in (*headers, ("Content-Length", len(data))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Bot(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.environment = {"TELEGRAM_API_URL": self.url, "TELEGRAM_TOKEN": TOKEN, "TELEGRAM_CHAT_ID": "42"}
        self.messages, self.attempts, self.pings = [], [], []
        self.replies = []  # Answers to give before the usual one.
        self.delay = 0
        self.upgraded = {}  # Each supergroup's id, by the id that it had as a group.
        self.updates, self.calls = [], []
        self.quiet_methods = {
            "getUpdates": self._updates_from,
            "getMe": lambda _: {"username": "our_bot"},
            "setMyCommands": lambda _: True,
            "sendChatAction": lambda _: True,
            "answerCallbackQuery": lambda _: True,
        }
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def _updates_from(self, fields):
        deadline = time.monotonic() + min(1, fields.get("timeout", 0))
        while len(self.updates) <= fields.get("offset", 0) and time.monotonic() < deadline:
            time.sleep(0.02)
        return self.updates[fields.get("offset", 0) :]

    def write(self, text, chat=42, user=7, **more):
        """A person writes to the bot."""
        message = {"text": text, "chat": {"id": chat}, "from": {"id": user}, "date": int(time.time()), **more}
        self.updates.append({"update_id": len(self.updates), "message": message})

    def press(self, button, chat=42, user=7):
        message = {"chat": {"id": chat}, "message_id": 1}
        press = {"id": "1", "data": button["callback_data"], "message": message, "from": {"id": user}}
        self.updates.append({"update_id": len(self.updates), "callback_query": press})

    def server_close(self):
        self.shutdown()
        super().server_close()

    @property
    def headlines(self):
        return [message["text"].splitlines()[0] for message in self.messages]

    @property
    def last(self):
        return self.messages[-1]["text"]
