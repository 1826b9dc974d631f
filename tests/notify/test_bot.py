"""The `bot` command, as a process, against a local server."""

import io
import json
import shutil
import threading
import time
from pathlib import Path

import pytest
from PIL import Image
from support.bot import TOKEN, Bot
from support.launch import FIXTURE_RUN, Launch, command, wait_until


def stored_run(name, **status):
    run = Path(shutil.copytree(FIXTURE_RUN, f"experiments/{name}"))
    status = json.loads((run / "status.json").read_text()) | {"heartbeat": time.time()} | status
    (run / "status.json").write_text(json.dumps(status))
    return run


def listening(**environment):
    job = Launch("bot", env=environment)
    wait_until(lambda: "Listening" in job.output, 30)
    return job


def reply(bot, act, *arguments, **more):
    count = len(bot.messages)
    act(*arguments, **more)
    wait_until(lambda: len(bot.messages) > count, 30)
    [message] = bot.messages[count:]
    return message


def test_it_shows_the_runs(bot):
    run = stored_run("Zebra <b>run", state="running", seconds_left=7260, epoch=1)
    stored_run("old", heartbeat=time.time() - 7200)
    with (run / "metrics.jsonl").open("a") as file:
        scores = {"eval/a2b/kid_dinov2": 41.26, "eval/a2b/baseline_kid_dinov2": 107.2, "eval/a2b/fd_dinov2": 999}
        print(json.dumps({"step": 7, "epoch": 2} | scores), file=file)
    listening()
    first, second = reply(bot, bot.write, "/status@our_bot")["text"].split("\n\n")
    assert first == "Zebra <b>run: running\nEpoch 1/2, 2 h 1 min left\na2b kid_dinov2 41.3 (untranslated 107)"
    assert second == "old: finished\nEpoch 2/2, 2 h 0 min ago"

    sample = reply(bot, bot.write, "/sample zebra <b>run", is_topic_message=True, message_thread_id=5)
    assert sample["text"] == "Zebra <b>run after epoch 2" and sample["message_thread_id"] == b"5"
    assert Image.open(io.BytesIO(sample["photo"])).size == Image.open(run / "samples/epoch-0002.png").size
    assert Image.open(io.BytesIO(reply(bot, bot.write, "/curves")["photo"])).width > 1000
    assert "/stop" in reply(bot, bot.write, "/help")["text"]
    shutil.copytree(FIXTURE_RUN, "outside")
    for name in ("../outside", str(Path("outside").absolute()), "old/", "$(touch x)", "*"):
        assert reply(bot, bot.write, f"/sample {name}")["text"].startswith("There is no such run.")
    assert not any("parse_mode" in message for message in bot.messages)


def test_stop_needs_the_right_chat_user_time_and_button(bot):
    run = stored_run("mine", state="running")
    bot.write("/stop mine")
    listening(TELEGRAM_USER_IDS="7, 8")
    bot.write("/stop mine", chat=43)
    bot.write("/stop mine", user=9)
    bot.write("/stop@another_bot mine")
    bot.write("/stop mine", date=int(time.time()) - 3600)

    def buttons():
        return reply(bot, bot.write, "/stop mine")["reply_markup"]["inline_keyboard"][0]

    yes, no = buttons()
    bot.press(yes, chat=43)
    bot.press(yes, user=9)
    assert "left as it is" in reply(bot, bot.press, no)["text"] and "expired" in reply(bot, bot.press, yes)["text"]
    yes, _ = buttons()
    (run / "status.json").write_text(json.dumps(json.loads((run / "status.json").read_text()) | {"launch": "new"}))
    assert "Nothing was stopped" in reply(bot, bot.press, yes)["text"] and not (run / ".stop").exists()
    assert "will save and stop" in reply(bot, bot.press, buttons()[0], user=8)["text"]
    assert (run / ".stop").read_text() == "/stop on Telegram" and bot.calls.count("answerCallbackQuery") == 4


def test_it_outlasts_an_outage_and_a_second_reader_and_relays(monkeypatch, capsys):
    with Bot() as first:
        job = listening(**first.environment)
        first.replies = [(409, {"ok": False, "error_code": 409, "description": "Conflict"})]
        wait_until(lambda: "answers again" in job.output, 30)
        assert "a second `bot` with this token" in job.output
    time.sleep(1.5)
    with Bot(first.server_port) as bot:
        assert reply(bot, bot.write, "/status")["text"] == "There are no runs yet."
        assert reply(bot, stored_run, "lost", state="running", heartbeat=1)["text"].startswith("lost failed")
        assert TOKEN not in job.output
        job.kill()
        for name, value in (bot.environment | {"TELEGRAM_TOKEN": "1:wrong"}).items():
            monkeypatch.setenv(name, value)
        assert command("bot") == 2 and "Check TELEGRAM_TOKEN" in capsys.readouterr().err
        wait_until(lambda: "relay" not in [thread.name for thread in threading.enumerate()], 30)


@pytest.mark.parametrize("notice", [{"migrate_to_chat_id": -1007}, {"chat": -1007, "migrate_from_chat_id": 42}, None])
def test_it_follows_a_group_that_becomes_a_supergroup(bot, notice):
    """Without a notice, the upgrade was before the bot started."""
    job = listening()
    bot.write("/help", chat=-1005)
    wait_until(lambda: "Ignored user 7 in chat -1005" in job.output, 30)
    if notice:
        bot.write("", **notice)
    else:
        bot.upgraded["42"] = -1007
    bot.write("/help", chat=-1005)
    assert reply(bot, bot.write, "/status", chat=-1007)["chat_id"] == -1007 and len(bot.messages) == 1
    assert "TELEGRAM_CHAT_ID=-1007" in job.output
