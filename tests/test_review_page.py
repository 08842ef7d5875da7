"""The review page in headless Chromium, and the unit tests of its editing logic in Node.js."""

import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from clips import read_clip
from PIL import Image
from playwright.sync_api import expect
from review_session import (
    FRAME_COUNT,
    HEIGHT,
    MASK_PATH,
    TIMEOUT_SECONDS,
    WIDTH,
    add_photo,
    add_video,
    get_gray_level,
    make_track,
    read_saved_tracks,
    serve_review,
)
from scenes import load_small_portrait, save_image

from benchmarks.browser import launch_chromium

FIT_PADDING = 12  # as in viewer.js
LEFT_FACE = make_track(1, {0: [20, 20, 80, 80]})
RIGHT_FACE = make_track(2, {0: [120, 20, 180, 80]})
SUGGESTION = make_track(3, {0: [220, 20, 280, 80]}, score=0.3, is_suggestion=True)

expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


class ReviewPage:
    """Operates the page as a user does. Points are in frame pixels, and assume that the view is not zoomed."""

    def __init__(self, page):
        self.page = page
        self.locate = page.locator

    def wait_for_frame(self, index):
        expect(self.locate(f"main[data-status=ready] canvas[data-frame='{index}']")).to_be_visible()

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def get_timeline_x(self, frame_index):
        ruler = self.locate("#ruler").bounding_box()
        return ruler["x"] + (frame_index + 0.5) / FRAME_COUNT * ruler["width"]

    def seek_frame(self, index):
        self.page.mouse.click(self.get_timeline_x(index), self.locate("#ruler").bounding_box()["y"] + 5)
        self.wait_for_frame(index)

    def convert_to_page(self, x, y):
        canvas = self.locate("canvas").bounding_box()
        scale = min((canvas["width"] - 2 * FIT_PADDING) / WIDTH, (canvas["height"] - 2 * FIT_PADDING) / HEIGHT)
        return (
            canvas["x"] + canvas["width"] / 2 + (x - WIDTH / 2) * scale,
            canvas["y"] + canvas["height"] / 2 + (y - HEIGHT / 2) * scale,
        )

    def drag_pointer(self, start, end):
        self.page.mouse.move(*self.convert_to_page(*start))
        self.page.mouse.down()
        self.page.mouse.move(*self.convert_to_page(*end), steps=2)
        self.page.mouse.up()

    def read_canvas_level(self, x, y):
        script = """async (canvas, [x, y]) => {
            await new Promise(requestAnimationFrame);
            const bounds = canvas.getBoundingClientRect();
            return canvas.getContext("2d").getImageData(x - bounds.x, y - bounds.y, 1, 1).data[0];
        }"""
        return self.locate("canvas").evaluate(script, list(self.convert_to_page(x, y)))

    def wait_until_saved(self):
        expect(self.locate("#save-status")).to_have_text("All edits saved")

    def run_export(self, expected_title="Export complete"):
        self.locate("#export").click()
        expect(self.locate("#export-close")).to_be_visible()
        assert self.locate("#export-title").inner_text() == expected_title


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_review(browser, tmp_path, monkeypatch):
    """Open the page on the given arguments. A script error, or a request to another server, fails the test."""
    monkeypatch.chdir(tmp_path)

    @contextmanager
    def open_page(*arguments):
        errors = []
        urls = []
        with serve_review(*arguments) as client, browser.new_page(viewport={"width": 1280, "height": 720}) as page:
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", lambda request: urls.append(request.url))
            page.goto(client.url)
            review_page = ReviewPage(page)
            review_page.wait_for_frame(0)
            yield review_page
        assert errors == []
        assert [url for url in urls if not url.startswith((client.url, "blob:"))] == []

    return open_page


def find_mask_box(image):
    """Return the bounding box of the black pixels, or None."""
    rows, columns = np.nonzero(np.asarray(image).max(axis=2) < 50)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if len(rows) else None


def read_mask_boxes(path):
    return [find_mask_box(frame.to_ndarray(format="rgb24")) for frame in read_clip(path)]


def test_editing_logic():
    if not shutil.which("node"):
        pytest.skip("node is not on PATH")
    test_path = Path(__file__).with_name("review_page") / "editing.test.mjs"
    result = subprocess.run(["node", "--test", test_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_photo_edits_reach_the_preview_and_the_exported_pixels(open_review):
    add_photo("photo.png", LEFT_FACE, RIGHT_FACE, SUGGESTION)
    points = [(50, 50), (150, 50), (250, 50), (130, 180)]
    with open_review("photo.png") as review:
        assert [review.read_canvas_level(*point) for point in points] == [0, 0, 200, 200]
        review.locate("[data-track='1'] .state-toggle").click()
        review.locate("[data-track='3'] .state-toggle").click()
        review.drag_pointer((160, 210), (100, 150))
        assert [review.read_canvas_level(*point) for point in points] == [200, 0, 0, 0]
        review.run_export()
    output = np.asarray(Image.open("out/photo.png"))
    assert [output[y, x, 0] for x, y in points] == [200, 0, 0, 0]
    assert np.add(find_mask_box(output[100:]), [0, 100, 0, 100]) == pytest.approx([100, 150, 160, 210], abs=1)


def test_several_tracks_switch_at_once_with_undo_and_redo(open_review):
    add_photo("photo.png", LEFT_FACE, RIGHT_FACE, SUGGESTION)
    with open_review("photo.png") as review:
        review.page.mouse.click(*review.convert_to_page(50, 50))
        review.locate("[data-track='2'] .track-label").click(modifiers=["Control"])
        for keys, expected in (
            (["h"], {1: False, 2: False, 3: False}),
            (["Delete"], {3: False}),
            (["Control+z", "Control+z"], {1: True, 2: True, 3: False}),
            (["Control+Shift+z"], {1: False, 2: False, 3: False}),
            (["Control+a", "h"], {1: True, 2: True, 3: True}),
        ):
            review.press_keys(*keys)
            review.wait_until_saved()
            assert {track_id: track.hide for track_id, track in read_saved_tracks("photo.png").items()} == expected


def test_drawn_video_track_is_interpolated_and_trimmed_in_the_export(open_review):
    add_video("clip.mp4")
    with open_review("clip.mp4") as review:
        expect(review.locate("#track-list-empty")).to_contain_text("No face found")
        review.seek_frame(5)
        review.drag_pointer((20, 40), (80, 100))
        review.press_keys("Shift+ArrowRight")
        review.wait_for_frame(15)
        review.drag_pointer((50, 70), (210, 130))
        review.drag_pointer((240, 160), (280, 200))
        review.seek_frame(20)
        review.press_keys("o")
        review.run_export()
    boxes = read_mask_boxes("out/clip.mp4")
    assert [index for index, box in enumerate(boxes) if box] == list(range(5, 21))
    assert boxes[5] == pytest.approx([20, 40, 80, 100], abs=2)
    assert boxes[10] == pytest.approx([100, 70, 180, 150], abs=2)
    assert boxes[20] == pytest.approx([180, 100, 280, 200], abs=2)


def test_split_and_trimmed_track_is_hidden_only_in_its_remaining_frames(open_review):
    add_video("clip.mp4", make_track(1, {0: [20, 20, 80, 80], 29: [200, 20, 260, 80]}))
    with open_review("clip.mp4") as review:
        review.locate(".track-label").click()
        review.seek_frame(12)
        review.page.get_by_role("button", name="Split").click()
        review.page.get_by_role("button", name="Keep visible", exact=True).click()
        review.locate("[data-track='1'] .track-label").click()
        review.locate("[data-track='1'] .trim-handle.start").hover()
        review.page.mouse.down()
        review.page.mouse.move(review.get_timeline_x(4), 600)
        review.page.mouse.up()
        review.run_export()
    assert [index for index, box in enumerate(read_mask_boxes("out/clip.mp4")) if box] == list(range(4, 12))


def test_masks_stay_on_their_frame_during_steps_and_playback(open_review):
    add_video("clip.mp4", make_track(1, {10: [20, 20, 80, 80]}))
    with open_review("clip.mp4") as review:
        review.seek_frame(12)
        for index in (11, 10, 9):
            review.press_keys("ArrowLeft")
            review.wait_for_frame(index)
            assert review.read_canvas_level(200, 200) == pytest.approx(get_gray_level(index), abs=2)
            assert (review.read_canvas_level(50, 50) == 0) == (index == 10)
        review.press_keys("Space")
        review.wait_for_frame(FRAME_COUNT - 1)
        expect(review.locate("#play")).to_have_attribute("aria-pressed", "false")


def test_file_list_is_ordered_by_risk_and_keeps_names_as_text(open_review):
    markup_name = "<img src=x onerror=fail()>.png"
    add_photo("clean.png", LEFT_FACE)
    add_video("gap.mp4", make_track(1, {0: [0, 0, 9, 9], 20: [0, 0, 9, 9]}, gaps=((5, 10),)))
    add_photo("suggestion.png", LEFT_FACE, SUGGESTION)
    add_photo(markup_name)
    Path("damaged.jpg").write_text("not a photo")
    with open_review("clean.png", "gap.mp4", "suggestion.png", markup_name, "damaged.jpg") as review:
        names = ["damaged.jpg", markup_name, "suggestion.png", "gap.mp4", "clean.png"]
        expect(review.locate(".file-row .row-title")).to_have_text(names)
        details = ["Cannot be read", "No face found", "1 suggestion", "1 gap", "1 hidden"]
        expect(review.locate(".file-row .row-detail")).to_have_text(details)
        expect(review.locate("#file-name")).to_have_text(markup_name)
        review.press_keys("r")
        review.wait_until_saved()
        review.page.reload()
        expect(review.locate(".file-row").last).to_contain_text(f"{markup_name}Reviewed")
        review.run_export("1 file failed")
        expect(review.locate("#export-failures")).to_contain_text("damaged.jpg: ")
    assert sorted(path.name for path in Path("out").iterdir()) == sorted(names[1:])


def test_changed_input_can_be_detected_again(open_review):
    add_photo("a.png", LEFT_FACE)
    add_photo("b.png")
    save_image(Path("b.png"), load_small_portrait()[0])
    with open_review("a.png", "b.png") as review:
        review.locate(".file-row", has_text="Changed since detection").click()
        review.locate("#redetect").click()
        expect(review.locate("#file-detail")).to_contain_text("1 hidden")
    assert sum(track.hide for track in read_saved_tracks("b.png").values()) == 1


def test_failed_save_is_shown_and_retried(open_review):
    add_photo("photo.png", LEFT_FACE)
    with open_review("photo.png") as review:
        review.page.route(re.compile("api/files/0$"), lambda route: route.abort())
        review.drag_pointer((100, 150), (160, 210))
        expect(review.locate("#save-error")).to_contain_text("does not answer")
        review.run_export("Export failed")
        assert not Path("out").exists()
        review.page.unroute_all()
        review.wait_until_saved()
        assert list(read_saved_tracks("photo.png")) == [1, 2]


def test_mask_file_changed_by_another_program_is_not_overwritten(open_review):
    add_photo("photo.png", LEFT_FACE)
    with open_review("photo.png") as review:
        add_photo("other.png")
        content = MASK_PATH.read_bytes()
        review.locate(".state-toggle").click()
        expect(review.locate("#save-error")).to_contain_text("changed by another program")
    assert MASK_PATH.read_bytes() == content
