import io
import json
import os
import signal
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from review_session import (
    MASK_PATH,
    TIMEOUT_SECONDS,
    ReviewClient,
    add_photo,
    add_video,
    get_gray_level,
    make_track,
    read_saved_tracks,
    serve_review,
)
from scenes import assert_detected, load_small_portrait, save_image

from denseface.anonymization import rendering
from denseface.batch.inputs import InputFile
from denseface.review import frames
from denseface.review.server import open_listener

FACE = make_track(1, {0: [40, 40, 100, 100]})
DRAWN_TRACK = {"track": 9, "hide": True, "boxes": [{"frame": 0, "box": [200, 100, 260, 160]}]}
READ_PATHS = ["", "main.js", "api/project", "api/files/0", "api/files/0/frames/0", "api/files/0/thumbnails/0"]


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def client():
    add_photo("photo.png", FACE)
    with serve_review("photo.png") as client:
        yield client


def decode_image(response):
    assert response.status == 200, response.content
    return np.asarray(Image.open(io.BytesIO(response.content)))


def test_listener_is_bound_to_loopback():
    with open_listener(0) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


def test_request_without_the_token_is_refused(client):
    token = urlsplit(client.url).path.strip("/")
    for path in READ_PATHS:
        assert client.send_request(path).status == 200
        for prefix in ("/", "/wrong/", f"/{token[:-1]}/", f"/{token}x/", "/%C3%A9/"):
            response = client.send_request(prefix + path)
            assert response.status == 403
            assert token.encode() not in response.content
    assert client.send_request("/api/export", "POST").status == 403


def test_request_from_another_origin_is_refused(client):
    address = urlsplit(client.url)
    for origin in ("http://example.test", "null", f"http://127.0.0.1:{address.port + 1}", f"https://{address.netloc}"):
        assert client.send_request("api/files/0/frames/0", headers={"Origin": origin}).status == 403
        assert client.send_edit(0, deleted=[1], headers={"Origin": origin}).status == 403
    assert list(read_saved_tracks("photo.png")) == [1]
    assert client.send_edit(0, deleted=[1], headers={"Origin": f"http://{address.netloc}"}).status == 200


def test_request_with_another_host_header_is_refused(client):
    port = urlsplit(client.url).port
    for host in (f"example.test:{port}", f"127.0.0.1.example.test:{port}", "127.0.0.1", ""):
        assert client.send_request("api/project", headers={"Host": host}).status == 403
    assert client.send_request("api/project", headers={"Host": f"localhost:{port}"}).status == 200


def test_path_outside_the_inputs_is_refused(client):
    add_photo("private.png")
    private_path = Path("private.png").absolute()
    relative_path = os.path.relpath(private_path, Path(frames.__file__).with_name("static"))
    for path in (
        "private.png",
        "photo.png",
        relative_path,
        relative_path.replace("..", "%2e%2e").replace("/", "%2f"),
        f"./{private_path}",
        "api/files/1/frames/0",
        "api/files/-1/frames/0",
        "api/files/private.png/frames/0",
    ):
        assert client.send_request(path).status == 404, path


def test_launch_url_redirects_once(client):
    launch_path = urlsplit(client.launch_url).path
    assert client.send_request(launch_path).headers["Location"] == urlsplit(client.url).path
    assert client.send_request(launch_path).status == 403


def test_responses_forbid_caching_and_outside_resources(client):
    assert client.send_request("api/files/0/frames/0").headers["Cache-Control"] == "no-store"
    assert "default-src 'self'" in client.send_request("").headers["Content-Security-Policy"]


def test_invalid_requests_name_the_cause_and_change_nothing(client):
    content = MASK_PATH.read_bytes()
    response = client.send_edit(0, deleted=[1], changed=[DRAWN_TRACK | {"hide": 1}])
    assert (response.status, response.content) == (400, b"hide must be true or false, got 1")
    assert client.send_request("api/files/0", "PATCH", []).status == 400
    for path in ("frames/1", "frames/0?size=0", "frames/0?size=x", "thumbnails/0?box=1,2,nan,4"):
        assert client.send_request(f"api/files/0/{path}").status == 400
    assert MASK_PATH.read_bytes() == content


def test_edit_of_a_stale_revision_is_refused(client):
    assert client.send_edit(0, changed=[DRAWN_TRACK]).status == 200
    assert client.send_edit(0, deleted=[1]).status == 409
    assert list(read_saved_tracks("photo.png")) == [1, 9]


def test_detection_request_keeps_existing_edits(client):
    client.send_edit(0, changed=[DRAWN_TRACK])
    assert client.send_request("api/files/0/detection", "POST").status == 200
    assert list(read_saved_tracks("photo.png")) == [1, 9]


def test_video_frames_match_their_index_in_any_order():
    add_video("clip.mkv")
    with serve_review("clip.mkv") as client:
        assert client.send_request("api/files/0").parse_json()["frame_times"][:3] == [0, 0.04, 0.08]
        for index in (20, 19, 18, 3, 29, 0, 1, 10):
            image = decode_image(client.send_request(f"api/files/0/frames/{index}?size=960"))
            assert image.mean() == pytest.approx(get_gray_level(index), abs=2)


def test_pages_of_a_document_have_their_own_sizes():
    Image.new("L", (64, 48), 50).save("scan.tif", save_all=True, append_images=[Image.new("L", (30, 90), 150)])
    with serve_review("scan.tif") as client:
        assert client.send_request("api/files/0").parse_json()["shot_starts"] == [1]
        for index, expected_width, expected_level in ((1, "30", 150), (0, "64", 50)):
            response = client.send_request(f"api/files/0/frames/{index}")
            assert response.headers["Frame-Width"] == expected_width
            assert decode_image(response).mean() == pytest.approx(expected_level, abs=2)


def test_heic_is_detected_and_served_as_jpeg():
    image, face_box = load_small_portrait()
    pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(image)).save("phone.heic")
    with serve_review("phone.heic") as client:
        served_image = decode_image(client.send_request("api/files/0/frames/0"))
    assert np.abs(served_image - image.astype(float)).mean() < 8
    hidden_boxes = [{"box": track.boxes[0]} for track in read_saved_tracks("phone.heic").values() if track.hide]
    assert_detected(hidden_boxes, [face_box])


def test_thumbnail_shows_the_requested_box():
    image = np.zeros((240, 320, 3), np.uint8)
    image[180:, 260:] = 255
    save_image(Path("corner.png"), image)
    with serve_review("corner.png") as client:
        assert decode_image(client.send_request("api/files/0/thumbnails/0?box=300,220,330,250")).min() > 250
        assert decode_image(client.send_request("api/files/0/thumbnails/0?box=0,0,30,30")).max() < 5


def test_frame_cache_evicts_the_oldest_frames(monkeypatch):
    add_video("clip.mkv")
    input_file = InputFile("clip.mkv", os.path.abspath("clip.mkv"), "clip.mkv", is_video=True)
    service = frames.FrameService()
    first_frame = service.encode_frame(input_file, 0, 960)
    monkeypatch.setattr(frames, "MAX_CACHE_BYTES", 5 * len(first_frame.content))
    assert service.encode_frame(input_file, 0, 960) is first_frame
    for index in range(1, 10):
        service.encode_frame(input_file, index, 960)
    assert service.encode_frame(input_file, 0, 960) is not first_frame
    service.close()


def test_export_equals_blur_with_the_mask_file(run_cli):
    add_photo("photo.png", FACE)
    add_video("clip.mp4", make_track(1, {3: [0, 0, 50, 50], 20: [100, 100, 150, 150]}))
    with serve_review("photo.png", "clip.mp4") as client:
        client.send_edit(0, changed=[DRAWN_TRACK])
        assert client.run_export()["written_count"] == 2
    mask_arguments = ["--masks", MASK_PATH, "--style", "solid", "--shape", "rectangle", "--margin", 0]
    assert run_cli("blur", "photo.png", "clip.mp4", "-o", "expected", *mask_arguments).exit_code == 0
    assert sorted(os.listdir("out")) == ["clip.mp4", "photo.png"]
    for name in ("photo.png", "clip.mp4"):
        assert Path("out", name).read_bytes() == Path("expected", name).read_bytes()


def test_second_export_writes_only_edited_and_missing_outputs():
    names = ["a.png", "b.png", "c.png"]
    for name in names:
        add_photo(name, FACE)
    with serve_review(*names) as client:
        client.run_export()
        modification_time = Path("out/b.png").stat().st_mtime_ns
        client.send_edit(0, changed=[DRAWN_TRACK])
        Path("out/c.png").unlink()
        assert client.run_export()["written_count"] == 3
    assert Image.open("out/a.png").getpixel((230, 130)) == (0, 0, 0)
    assert Path("out/b.png").stat().st_mtime_ns == modification_time
    assert Path("out/c.png").exists()


def test_input_that_changes_during_the_review_is_not_exported(client):
    save_image(Path("photo.png"), np.zeros((240, 320, 3), np.uint8))
    [failure] = client.run_export()["failures"]
    assert "photo.png: has changed" in failure
    assert not Path("out/photo.png").exists()


def test_cancelled_export_leaves_no_output(monkeypatch):
    add_video("clip.mp4", make_track(1, {0: [0, 0, 50, 50], 29: [0, 0, 50, 50]}))
    rendering_event = threading.Event()

    def apply_masks_slowly(*_arguments):
        rendering_event.set()
        threading.Event().wait(0.2)

    monkeypatch.setattr(rendering, "apply_masks", apply_masks_slowly)
    with serve_review("clip.mp4") as client:
        client.send_request("api/export", "POST")
        assert rendering_event.wait(TIMEOUT_SECONDS)
        assert client.send_request("api/export", "DELETE").parse_json()["state"] == "cancelled"
    assert list(Path().glob("out/*")) == []


def test_killed_command_resumes_with_its_edits(spawn_cli):
    save_image(Path("photo.png"), load_small_portrait()[0])
    arguments = ("review", "photo.png", "-o", "out", "--no-browser")
    for stop_signal, expected_exit_code in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 0)):
        with spawn_cli(*arguments, stdout=subprocess.PIPE, text=True) as process:
            try:
                client = ReviewClient(process.stdout.readline().strip())
                tracks = client.send_request("api/files/0").parse_json()["tracks"]
                deleted = [track["track"] for track in tracks if "score" in track]
                assert client.send_edit(0, changed=[DRAWN_TRACK], deleted=deleted).status == 200
            finally:
                process.send_signal(stop_signal)
        assert process.returncode == expected_exit_code
    assert tracks == [DRAWN_TRACK]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["photo.png", "--masks", "photo.png"], "is an input"),
        (["photo.png", "--masks", "out/photo.png"], "other than the outputs"),
        (["photo.png", "--masks", "faces.jsonl"], "faces.jsonl, line 1: not a line of a mask file"),
        (["photo.png", "--port", 70000], "port must be from 0 to 65535, got 70000"),
        (["missing.png"], "nothing to review; missing.png"),
    ],
)
def test_invalid_arguments_are_rejected_before_serving(run_cli, arguments, expected_message):
    add_photo("photo.png")
    results = json.dumps({"path": "photo.png", "faces": []}) + "\n"
    Path("faces.jsonl").write_text(results)
    result = run_cli("review", "-o", "out", "--no-browser", *arguments)
    assert result.exit_code == 2
    assert expected_message in result.stderr
    assert Path("faces.jsonl").read_text() == results


def test_busy_port_is_reported(run_cli):
    add_photo("photo.png")
    with open_listener(0) as listener:
        result = run_cli("review", "photo.png", "-o", "out", "--port", listener.getsockname()[1])
    assert result.exit_code == 2
    assert "choose another --port" in result.stderr
