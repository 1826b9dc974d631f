"""`serve`, in a real browser."""

import base64
import io
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import pytest
import requests
import tensorflow as tf
from PIL import Image
from playwright.sync_api import expect
from support.files import negating_model, noise, write_nifti
from support.launch import FIXTURE_RUN, ROOT, TINY, Launch, call, command, train, wait_until
from support.reports import browser_page

import cyclegan_runner as cr
from cyclegan_runner._internal.results.inference.saved import load_model
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.runs.find_model import find_model
from cyclegan_runner._internal.services.runs.verdict import Verdict

TEST_IMAGES = sorted((ROOT / "datasets/demo/testA").iterdir())
expect.set_options(timeout=60_000)
DROP = """([target, name, data]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0))], name));
    const drop = new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true});
    return document.querySelector(target).dispatchEvent(drop);
}"""


def serve(*arguments, **environment):
    """Returns the launch and its link. A proxy that is set, and down, must make no difference."""
    Path("scratch").mkdir(exist_ok=True)
    settings = {"TMPDIR": os.path.abspath("scratch"), "http_proxy": "http://127.0.0.1:9", "no_proxy": ""}
    # An earlier training may have divided this process's cores, and the number of threads changes how sums are rounded.
    settings["TF_NUM_INTRAOP_THREADS"] = str(tf.config.threading.get_intra_op_parallelism_threads())
    launch = Launch("serve", *arguments, env=settings | environment)

    def link():
        assert launch.process.poll() is None, launch.output
        return re.search(r"(http\S+) until Ctrl-C.\n.+\n", launch.output)

    return launch, wait_until(link, 200)[1]


def upload(page, file, note):
    page.locator("#upload input").set_input_files(file)
    expect(page.locator("#note")).to_contain_text(note)


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_text("Download the result").click()
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def shown(page):
    script = "async (image) => [...new Uint8Array(await (await fetch(image.src)).arrayBuffer())]"
    return np.asarray(Image.open(io.BytesIO(bytes(page.locator("#after").evaluate(script)))))


def translated(model, file, *flags):
    out = Path(uuid.uuid4().hex)
    assert command("translate", model, file, "--out", out, *flags) == 0
    return next(out.glob("[!.]*")).read_bytes()


def assert_agree(page, model, file, name, *flags):
    expected = translated(model, file, *flags)
    assert downloaded(page) == (name, expected)
    result = Image.open(io.BytesIO(expected)).convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", result.size, "white"), result).convert("RGB")
    np.testing.assert_allclose(shown(page), np.asarray(on_white, int), atol=1)


def files_kept():
    return [path for path in Path("scratch").glob("cyclegan-runner-serve-*/**/*") if path.is_file()]


@pytest.mark.parametrize("width", [375, pytest.param(1280, marks=pytest.mark.slow)])
def test_what_is_marked_shown_and_downloaded_agree_and_only_the_owner_gets_in(width):
    run = Path(shutil.copytree(FIXTURE_RUN, "run"))
    launch, link = serve(run)
    address = link.partition("/?")[0]
    for path in ("", "choices", "examples/a2b/0", "?token=wrong"):
        answer = requests.get(f"{address}/{path}")
        assert answer.status_code == 401 and "epoch" not in answer.text and "abacus" not in answer.text
    assert requests.put(f"{address}/translation", b"x").status_code == 401

    with browser_page(width) as page:
        page.goto(link)
        assert "token" not in page.url
        examples, note = page.locator("#examples button"), page.locator("#note")
        with page.expect_request("**/translation?*"):
            examples.nth(1).click()
        examples.first.click()  # While the other is being translated.
        expect(note).to_contain_text(f"{TEST_IMAGES[0].name}: A → B, final, epoch-0002")
        expect(page.locator("#examples [aria-pressed=true] img")).to_have_attribute("alt", TEST_IMAGES[0].name)
        assert_agree(page, run, TEST_IMAGES[0], f"{TEST_IMAGES[0].stem}_a2b_final-epoch-0002.png")
        page.get_by_label("Share that shows").press("End")
        assert page.locator("#before").evaluate("image => getComputedStyle(image).clipPath") == "inset(0px 0% 0px 0px)"

        Image.fromarray(noise((45, 70, 3))).save("mine.jpg")
        upload(page, TEST_IMAGES[1], "A → B")
        assert not page.evaluate(
            DROP, ["#slider", "mine.jpg", base64.b64encode(Path("mine.jpg").read_bytes()).decode()]
        )
        page.get_by_label("B → A").click()
        assert page.locator("#download").get_attribute("href") is None
        page.get_by_label("Checkpoint").select_option("epoch-0001")
        expect(note).to_contain_text("mine.jpg: B → A, epoch-0001")
        assert_agree(page, run / "checkpoints/epoch-0001", "mine.jpg", "mine_b2a_epoch-0001.jpg", "--direction", "b2a")

        Image.fromarray(noise((45, 70)) > 128).save("where.png")
        page.get_by_text("Strength, mask and scale").click()
        page.get_by_role("slider", name="Strength").fill("0.4")
        page.get_by_label("Mask").set_input_files("where.png")
        page.get_by_label("Scale").fill("0.5")
        page.get_by_label("Scale").blur()
        expect(note).to_contain_text("epoch-0001, strength-0.4, scale-0.5, masked")
        flags = "--direction", "b2a", "--strength", 0.4, "--scale", 0.5, "--mask", "where.png"
        name = "mine_b2a_epoch-0001-strength-0.4-scale-0.5-masked.jpg"
        assert_agree(page, run / "checkpoints/epoch-0001", "mine.jpg", name, *flags)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.get_by_role("button", name="Remove").click()
        page.get_by_label("Scale").fill("")
        page.get_by_role("slider", name="Strength").fill("1")
        expect(note).to_contain_text("mine.jpg: B → A, epoch-0001.")
        assert page.evaluate("document.documentElement.scrollWidth") <= width and not files_kept()

        page.get_by_label("Show the uncertainty").check()
        expect(note).to_contain_text("Shown is its uncertainty")
        expect(page.locator("#windows")).to_contain_text("Uncertainty's window (grey levels)")
        expect(page.locator("#warnings")).to_contain_text("It cannot see errors that all of them share")
        translated(run / "checkpoints/epoch-0001", "mine.jpg", "--direction", "b2a", "--uncertainty")
        [wanted] = Path().glob("*/mine_uncertainty.jpg")
        assert downloaded(page) == ("mine_b2a_epoch-0001_uncertainty.jpg", wanted.read_bytes())
        assert shown(page).max() == 255
        page.get_by_label("Show the uncertainty").uncheck()

        shutil.rmtree(run / "checkpoints/epoch-0001")
        upload(page, "mine.jpg", "The checkpoint epoch-0001 is gone")
        page.get_by_label("Checkpoint").select_option("final")
        (
            Path("empty.png").touch(),
            Path("notes.png").write_text("no picture"),
            Path("big.png").write_bytes(bytes(31 << 20)),
        )
        Image.new("1", (9000, 9000)).save("huge.png")
        causes = {
            "empty": "is empty.",
            "notes": "PNM, AVIF, HEIC.",
            "big": "over 30 MB",
            "huge": "limit of 50 megapixels.",
        }
        for name, cause in causes.items():
            upload(page, f"{name}.png", f"Cannot use {name}.png")
            expect(note).to_contain_text(cause)
            expect(note).to_be_in_viewport(ratio=0.99)
        page.get_by_label("Clear").click()
        page.get_by_label("A → B").click()
        expect(note).to_contain_text("Drop an image")

        launch.process.send_signal(signal.SIGHUP)
        assert len(launch.wait(129).splitlines()) == 2 and not list(Path("scratch").glob("cyclegan-runner-serve-*"))
        upload(page, "mine.jpg", "The server does not answer")


@pytest.mark.slow
def test_a_volume_a_warning_and_a_restart_with_the_tab_open():
    negating_model(Intensity(1, "uint16", (0, 4095)), direction="a2b")
    volume = np.broadcast_to(np.arange(5, dtype=np.uint16)[:, None] * 1000, (20, 24, 5, 2)).copy()
    write_nifti("head.nii.gz", volume)
    Image.fromarray(noise((16, 16), "uint16", high=20)).save("dark.png")
    Image.fromarray(noise((16, 16), "float32", 0, 1)).save("floats.tif")
    launch, link = serve("model.keras")
    with browser_page(1280) as page:
        page.goto(link)
        upload(page, "head.nii.gz", "slice 3 of 5, time point 2 of 2")
        for end, value in (("black", "0"), ("white", "4095")):
            page.get_by_label(f"Result's window, {end}").fill(value)
        assert shown(page)[0, 0, 0] == round(255 - 255 * 2000 / 4095)
        name, content = downloaded(page)
        Path(name).write_bytes(content)
        assert name == "head_a2b_model.nii.gz"
        np.testing.assert_array_equal(nibabel.load(name).dataobj, 4095 - volume)
        upload(page, "dark.png", "dark.png: A → B")
        expect(page.locator("#warnings")).to_contain_text("dark.png: its values run from 1 to 19")
        upload(page, "floats.tif", "and the model's from 0 to 4095")
        upload(page, "dark.png", "dark.png: A → B")

        launch.process.terminate()
        assert "dark.png" not in launch.wait(143)
        _, new_link = serve("model.keras", "--port", re.search(r":(\d+)/", link)[1])
        expect(page.get_by_role("alert")).to_contain_text("The server has been restarted")
        assert downloaded(page)[0] == "dark_a2b_model.png"
        page.goto(link)
        expect(page.get_by_role("alert")).to_contain_text("It changes each time that the server starts")
        page.goto(new_link)
        upload(page, "dark.png", "dark.png: A → B")


@pytest.mark.slow
def test_best_follows_a_live_run_and_step_checkpoints_keep_their_names(weights):
    settings = ["evaluation.freq=1", "evaluation.max_images=2", "evaluation.metric=cycle_l1", "trainer.num_epochs=4"]
    run = train(*settings, "trainer.max_steps=4", "model.generator.lr=0.005")
    _, link = serve(run.path)
    with browser_page(375) as page:
        page.goto(link)
        upload(page, TEST_IMAGES[0], "best, epoch-0001")
        Launch("--config", TINY, "--chkpt", "latest", "trainer.max_steps=11").wait(0)
        best = min((row["eval/a2b/cycle_l1"], row["epoch"]) for row in run.rows if "eval/a2b/cycle_l1" in row)[1]
        assert best > 1
        upload(page, TEST_IMAGES[0], f"best, epoch-000{best}")
        assert_agree(page, run.path, TEST_IMAGES[0], f"{TEST_IMAGES[0].stem}_a2b_best-epoch-000{best}.png")
        page.get_by_label("Checkpoint").select_option("step-00000011")
        expect(page.locator("#note")).to_contain_text("A → B, step-00000011.")


@pytest.mark.slow
def test_a_private_run_offers_its_test_images_only_on_this_machine_and_a_hang_up_leaves_no_upload():
    for seed, folder in enumerate(("trainA", "trainB", "testA", "testB")):
        write_nifti(f"data/{folder}/Roe.nii", noise((16, 16, 2), seed=seed))
    run = train("dataset.path=data", "dataset.channels=1")
    launch, link = serve(run.path)
    (visitor := requests.Session()).get(link)
    assert visitor.get(f"{link.partition('/?')[0]}/examples/a2b/0").ok
    launch.process.terminate()
    launch.wait()

    launch, address = serve(run.path, "--host", "127.1", SERVE_PASSWORD="let me in")  # Loopback, but taken as shared.
    visitor.post(f"{address}/login", {"password": "let me in"})
    assert visitor.get(f"{address}/choices").json()["examples"] == {}
    assert visitor.get(f"{address}/examples/a2b/0").status_code == 404

    write_nifti("long.nii", noise((32, 32, 5000)))
    query = {"name": "../../long.nii", "direction": "a2b", "checkpoint": "final"}
    with ThreadPoolExecutor() as threads:
        threads.submit(visitor.put, f"{address}/translation", Path("long.nii").read_bytes(), params=query)
        assert wait_until(files_kept)[0].parent.name == "case"
        launch.process.send_signal(signal.SIGHUP)
    launch.wait(129)
    assert not list(Path("scratch").glob("cyclegan-runner-serve-*"))


@pytest.fixture
def second_host():
    """A network namespace, joined to this one by a cable of its own. Yields its name."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("needs root and iproute2")
    name = f"page{os.getpid()}"
    call("ip", "netns", "add", name)
    try:
        call("ip", "link", "add", f"{name}a", "type", "veth", "peer", "name", f"{name}b", "netns", name)
        for where, end, address in (([], "a", "10.231.7.1/30"), (["-n", name], "b", "10.231.7.2/30")):
            call("ip", *where, "address", "add", address, "dev", name + end)
            call("ip", *where, "link", "set", name + end, "up")
        yield name
    finally:
        call("ip", "netns", "delete", name)


VISIT = """
import shutil, sys
from playwright.sync_api import expect, sync_playwright
address, password, image = sys.argv[1:]
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"]).new_page()
    assert page.goto(address).status == 401 and "epoch" not in page.content()
    for typed in ("wrong", password):
        page.get_by_label("Password").fill(typed)
        page.get_by_role("button", name="Login").click()
        expect(page.locator("body")).to_contain_text("not the password" if typed == "wrong" else "Drop an image")
    page.locator("#upload input").set_input_files(image)
    expect(page.locator("#note")).to_contain_text("A → B", timeout=60_000)
    with page.expect_download() as download:
        page.get_by_text("Download the result").click()
    download.value.save_as("visitors.png")
"""


@pytest.mark.slow
def test_a_second_host_needs_the_password_and_cannot_reach_a_page_on_loopback(second_host):
    def visit(link, password):
        address = f"http://10.231.7.1:{re.search(r':([0-9]+)', link)[1]}"
        words = ["ip", "netns", "exec", second_host, sys.executable, "-c", VISIT, address, password, TEST_IMAGES[0]]
        return subprocess.run(words, capture_output=True, text=True).stderr

    assert "ERR_CONNECTION_REFUSED" in visit(serve(FIXTURE_RUN)[1], "")
    launch, link = serve(FIXTURE_RUN, "--host", "10.231.7.1")
    assert "token" not in link and visit(link, re.search(r"Password: (\S+)", launch.output)[1]) == ""
    assert Path("visitors.png").read_bytes() == translated(FIXTURE_RUN, TEST_IMAGES[0])


def test_a_taken_port_and_a_missing_model_are_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert command("serve", FIXTURE_RUN, "--port", taken.getsockname()[1]) == 2
    assert command("serve", "nothing") == 2
    errors = capsys.readouterr().err
    assert "another --host or --port" in errors and "nothing is not a run folder" in errors


def test_the_page_translates_without_tensorflow():
    shutil.unpack_archive(ROOT / "tests/fixtures/written-by-9da1f78/neighbours.tar.xz")
    launch, link = serve("experiments/stored")
    with browser_page(1280) as page:
        page.goto(link)
        upload(page, file := min(Path("data/testA").iterdir()), "A → B")
        now, then = (
            np.asarray(Image.open(each), int) for each in (io.BytesIO(downloaded(page)[1]), f"out/{file.name}")
        )
    np.testing.assert_allclose(now, then, atol=1)
    assert "libtensorflow" not in Path(f"/proc/{launch.process.pid}/maps").read_text()


def test_a_case_s_channel_files_are_dropped_together():
    shutil.unpack_archive(ROOT / "tests/fixtures/written-by-8218dd7/regression.tar.xz")
    _, link = serve("experiments/stored")
    with browser_page(1280) as page:
        page.goto(link)
        upload(page, ["data/p0/t2.nii.gz", "data/p0/t1.nii.gz"], "The download has them all")
        Path("got.nii.gz").write_bytes(downloaded(page)[1])
        upload(page, "data/p0/t1.nii.gz", "lacks a channel")
    now, then = (nibabel.load(name).get_fdata() for name in ("got.nii.gz", "out/t1.nii.gz"))
    np.testing.assert_allclose(now, then, atol=1)


def test_on_a_phone_a_ct_is_in_view_in_a_window_that_can_be_changed_and_stays():
    ct = Intensity(1, "int16", (-1024, 3071), meaning={"modality": "CT"})
    verdict = Verdict("worse", "A to B is worse than <b>it</b>.", "Try more.", "test", "mae", "HU")
    negating_model(ct, mix=np.eye(1), direction="a2b", verdict=verdict.document())
    body = np.full((40, 20, 3), -1000, np.int16)
    body[5:20, 4:16], body[20:35, 4:16] = -100, 40
    write_nifti("ct.nii.gz", body, np.diag([-1.0, -2, 3, 1]))
    _, link = serve("model.keras")
    with browser_page(375) as page:
        page.goto(link[:-5])
        expect(page.get_by_role("alert")).to_contain_text("cut off")
        assert not page.get_by_label("Password").count()
        page.goto(link)
        expect(page.locator("#verdict")).to_have_text("A to B is worse than <b>it</b>. Try more.")
        upload(page, "ct.nii.gz", "slice 2 of 3")
        expect(page.locator("#slider")).to_be_in_viewport(ratio=0.99)
        assert min(page.locator("#handle").bounding_box()[side] for side in ("width", "height")) >= 44
        expect(page.locator("#windows")).to_contain_text("Window (HU)")
        assert page.get_by_label("Window, black").input_value() == "-160" and shown(page).shape[:2] == (40, 40)
        assert sorted(shown(page)[20, [12, 28], 0]) == pytest.approx([255 * 60 / 400, 255 * 200 / 400], abs=1)
        page.get_by_role("button", name="Bone").click()
        assert sorted(shown(page)[20, [12, 28], 0]) == pytest.approx([255 * 350 / 1500, 255 * 490 / 1500], abs=1)

        page.evaluate("""dispatchEvent(new DragEvent("drop", {dataTransfer: new DataTransfer()}))""")
        assert (
            downloaded(page)[0] == "ct_a2b_model.nii.gz"
            and page.evaluate("document.documentElement.scrollWidth") <= 375
        )
        Path("empty.png").touch()
        upload(page, "empty.png", "Cannot use empty.png: it is empty.")


def test_a_transparent_picture_s_uncertainty_is_that_of_its_visible_pixels():
    from cyclegan_runner._internal.entry.serve.translation import Wishes, translate

    pixels = np.zeros((32, 32, 4), np.uint8)
    pixels[8:24, 8:24] = noise((16, 16, 4)) | np.uint8([0, 0, 0, 255])
    Image.fromarray(pixels).save("cut-out.png")
    saved = load_model(*find_model(str(FIXTURE_RUN), "a2b"))
    after = translate([Path("cut-out.png").absolute()], saved, Path("out"), Wishes(uncertainty=True)).after
    visible = cr.load(FIXTURE_RUN).uncertainty("cut-out.png")[8:24, 8:24].max(axis=2)
    assert after.window.high[0] == pytest.approx(np.percentile(visible, 99.5), rel=0.06) and not after.values[0, 0, 0]


def test_a_cause_that_begins_with_its_verb_gets_a_subject():
    assert cr.ImageError("is no volume", fix="a flag").clause == "it is no volume"
    assert cr.ImageError("its pixels are odd").clause == "its pixels are odd"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generator", "label", "flag", "value"),
    [
        ("noisy", "Variant", "--seed", "5"),
        ("of_domains", "Domain", "--domain", "2"),
        ("like_a_reference", "Reference picture", "--reference", "red.png"),
    ],
)
def test_the_page_offers_a_generator_s_second_input(no_report, generator, label, flag, value):
    plugin = TINY.with_name("second_inputs.py")
    method = [f"model.structure={plugin}:GUIDED"] * (generator != "noisy")
    run = train(f"model.generator.model={plugin}:{generator}", *method, "trainer.num_epochs=1").path
    Image.new("RGB", (50, 30), "red").save("red.png")
    with browser_page(375) as page:
        page.goto(serve(run)[1])
        page.locator("#examples button").first.click()
        expect(page.locator("#download")).to_have_attribute("href", re.compile("."))
        assert (usual := downloaded(page)[1]) == translated(run, TEST_IMAGES[0])
        with page.expect_request("**/translation?*"):
            field = page.get_by_label(label)
            field.set_input_files(value) if flag == "--reference" else (field.fill(value), field.blur())
        expect(page.locator("#download")).to_have_attribute("href", re.compile("."))
        assert usual != downloaded(page)[1] == translated(run, TEST_IMAGES[0], flag, value)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
