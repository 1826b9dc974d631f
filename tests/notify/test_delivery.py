"""Delivery, against a local server."""

import io
import json
import os
import shutil
import socket
import socketserver
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.bot import TOKEN
from support.launch import FIXTURE_RUN, TINY, TOY, Launch, command, train, wait_until

from cyclegan_runner._internal.services.notify import delivery
from cyclegan_runner._internal.services.notify.channels import describe_channels, notify
from cyclegan_runner._internal.services.notify.relay import Relay
from cyclegan_runner._internal.services.runs.folder import runs_in
from cyclegan_runner.utils.telegram_noti import send_noti_to_telegram


def refusal(code, **parameters):
    return code, {"ok": False, "error_code": code, "description": "No", "parameters": parameters}


def test_text_stays_text(bot):
    assert send_noti_to_telegram("<b>*a_b*</b> 🦓")
    assert bot.messages == [{"chat_id": "42", "text": "<b>*a_b*</b> 🦓", "path": f"/bot{TOKEN}/sendMessage"}]


def test_a_long_traceback_keeps_its_first_line_and_its_end(bot):
    assert send_noti_to_telegram("run failed\n" + "🦓 frame\n" * 2000 + "ValueError: the end")
    assert bot.last.startswith("run failed\n") and bot.last.endswith("ValueError: the end")


@given(st.text(), st.integers(8, 40))
def test_shortened_text_fits(text, limit):
    assert len(delivery.shorten(text, limit).encode("utf-16-le")) <= 2 * limit


def test_rate_limits_and_moved_chats(bot):
    bot.replies = [refusal(429, retry_after=2), refusal(400, migrate_to_chat_id=-7)]
    assert send_noti_to_telegram("hello")
    assert bot.attempts[1][0] - bot.attempts[0][0] >= 2 and bot.messages[0]["chat_id"] == -7


def test_retries_are_bounded_and_the_log_has_no_token(bot, monkeypatch, capsys):
    monkeypatch.setattr(delivery, "PATIENCE_SECONDS", 1.5)
    for replies, attempts in (([refusal(502)] * 9, 2), ([refusal(429, retry_after=9999)], 1), ([refusal(403)], 1)):
        bot.replies, bot.attempts = replies, []
        assert not send_noti_to_telegram("hello") and len(bot.attempts) == attempts
    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", (1, 0.2))
    bot.delay = 1
    assert not send_noti_to_telegram("hello")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TELEGRAM_API_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert not send_noti_to_telegram("hello")
    log = capsys.readouterr().err
    assert all(why in log for why in ("HTTP 502", "HTTP 429", "403", "no answer", "cannot reach")) and TOKEN not in log


def test_a_photo_is_fitted_or_dropped(bot):
    Image.new("RGB", (9000, 3000)).save("sheet.png")
    assert send_noti_to_telegram("done", photo="sheet.png")
    assert sum(Image.open(io.BytesIO(bot.messages[0]["photo"])).size) <= 10_000
    bot.replies = [refusal(400)]
    assert send_noti_to_telegram("done", photo="sheet.png") and "photo" not in bot.messages[1]


def test_slack_and_apprise(bot, monkeypatch, capsys):
    monkeypatch.setenv("TELEGRAM_TOKEN", "")
    monkeypatch.setenv("SLACK_WEBHOOK_URL", f"{bot.url}/services/SECRET-PATH")
    bot.replies = [(429, {}, [("Retry-After", "2")])]
    assert notify("<!channel> a & b") == {"Slack": True}
    assert bot.last == "&lt;!channel&gt; a &amp; b" and bot.attempts[1][0] - bot.attempts[0][0] >= 2
    bot.replies = [(404, "no_service at /services/SECRET-PATH")]
    assert notify("x") == {"Slack": False} and "SECRET-PATH" not in capsys.readouterr().err

    monkeypatch.setenv("SLACK_WEBHOOK_URL", "")
    monkeypatch.setenv("NOTIFY_URLS", f"json://127.0.0.1:{bot.server_port}/hook")
    assert notify("hello") == {"Apprise": True} and bot.messages[-1]["message"] == "hello"


def test_dotenv_is_read_and_the_environment_wins(bot, monkeypatch):
    Path(".env").write_text(f"TELEGRAM_TOKEN={TOKEN}\r\nTELEGRAM_CHAT_ID=1\r\n", "utf-8-sig")
    monkeypatch.delenv("TELEGRAM_TOKEN")
    assert send_noti_to_telegram("hello") and bot.messages[0]["chat_id"] == "42"
    monkeypatch.setenv("TELEGRAM_CHAT_ID", "")
    assert "needs both" in describe_channels()


@pytest.mark.slow
def test_a_slow_service_does_not_hold_up_training(bot):
    bot.delay = 6
    run = train(config=TOY)
    answered = bot.attempts[0][0] + 6 - time.monotonic() + time.time()
    assert run.rows[-1]["time"] < answered and bot.headlines == ["toy started", "toy finished"]


def test_check_sends_a_test_message_and_finds_the_chat_id(bot, monkeypatch, capsys):
    assert command("check", "--notify", "--config", TINY) == 0
    assert bot.headlines == ["tiny test"] and "Horovod: installed, with Gloo" in capsys.readouterr().out
    monkeypatch.setenv("TELEGRAM_CHAT_ID", "")
    bot.replies = [(200, {"ok": True, "result": [{"update_id": 1, "message": {"chat": {"id": -55, "title": "lab"}}}]})]
    assert command("check", "--notify", "--config", TINY) == 2
    assert "TELEGRAM_CHAT_ID=-55" in capsys.readouterr().err


@pytest.fixture
def lost_run():
    path = Path(shutil.copytree(FIXTURE_RUN, "experiments/lost")) / "status.json"
    status = json.loads(path.read_text()) | {
        "state": "running",
        "heartbeat": time.time() - 600,
        "resume": "the command",
    }
    path.write_text(json.dumps(status))


def test_status_tells_of_a_machine_that_went_down(lost_run, capsys):
    assert command("status", "--json") == 0
    [status] = json.loads(capsys.readouterr().out)
    assert status["state"] == "failed" and "No heartbeat for 10 min" in status["error"]


def test_a_login_node_sends_what_the_runs_could_not(lost_run, bot, monkeypatch):
    monkeypatch.setenv("TELEGRAM_TOKEN", "")
    train(config=TOY)
    watcher = Launch("status", "--watch", "--notify", env=bot.environment)
    wait_until(lambda: len(bot.messages) >= 3, what=watcher.output)
    time.sleep(2.5)
    assert bot.headlines == ["lost failed", "toy started", "toy finished"]


def test_the_relay_repeats_nothing_when_one_url_fails(lost_run, bot, monkeypatch):
    monkeypatch.setenv("TELEGRAM_TOKEN", "")
    monkeypatch.setenv(
        "NOTIFY_URLS", f"json://127.0.0.1:{bot.server_port}/botwrong/, json://127.0.0.1:{bot.server_port}/ok"
    )
    relay = Relay()
    for _ in range(3):
        relay.pass_on(runs_in(Path("experiments")))
    assert len(bot.attempts) == 2 and [message["path"] for message in bot.messages] == ["/ok"]


def test_a_topic_and_a_photo_that_times_out(bot, monkeypatch):
    monkeypatch.setenv("TELEGRAM_TOPIC_ID", "9")
    bot.replies = [refusal(502, retry_after=9999)]
    assert send_noti_to_telegram("done", photo=FIXTURE_RUN / "samples/epoch-0001.png")
    assert "photo" in bot.attempts[0][1] and "photo" not in bot.messages[0]
    assert [int(fields["message_thread_id"]) for _, fields in bot.attempts] == [9, 9]


class Socks5(socketserver.StreamRequestHandler):
    """Notes which host is asked for, and connects to the test's server in its place."""

    rbufsize = 0

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        self.server.hosts.append(self.rfile.read(self.rfile.read(5)[4] + 2)[:-2].decode())
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        self.server.bot.finish_request(self.request, self.client_address)


@pytest.mark.parametrize(
    ("name", "scheme"), [("HTTP_PROXY", "http"), ("all_proxy", "socks5h"), ("TELEGRAM_PROXY", "socks5h")]
)
def test_a_proxy_in_dotenv(name, scheme, bot, monkeypatch):
    for variable in [variable for variable in os.environ if variable.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    with socketserver.TCPServer(("127.0.0.1", 0), Socks5) as socks:
        socks.hosts, socks.bot = [], bot
        threading.Thread(target=socks.serve_forever, args=(0.05,), daemon=True).start()
        port = bot.server_port if scheme == "http" else socks.server_address[1]
        Path(".env").write_text(f"{name}={scheme}://me:pass-word@127.0.0.1:{port}")
        monkeypatch.setenv("TELEGRAM_API_URL", f"http://localhost:{bot.server_port}")
        assert send_noti_to_telegram("through me:pass-word")
        socks.shutdown()
    assert bot.last == "through <secret>"
    assert socks.hosts == ["localhost"] if scheme != "http" else bot.messages[0]["path"].startswith("http://localhost")
