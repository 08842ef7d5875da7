import os
import struct
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from clips import (
    append_mp4_box,
    make_numbered_frames,
    pack_box,
    read_clip,
    read_frame_number,
    set_edit_list,
    write_clip,
)
from scenes import assert_detected, assert_masked, make_scene

from denseface import MediaError, UsageError
from denseface.media.formats import detect_media_type
from denseface.media.video import read_video_frames
from denseface.media.video_seeking import SeekableVideo

SCENE, SCENE_BOXES = make_scene(320, 192, (90, 96, 70))
NUMBERED_FRAMES = make_numbered_frames(30)
FRAME_TIME_BASE = Fraction(1, 25)


def assert_seeking_equals_reading(path):
    frames = list(read_video_frames(path))
    indices = [*np.random.default_rng(0).integers(0, len(frames), 10).tolist(), len(frames) - 1, 0, 0, 1, 2]
    with SeekableVideo(path) as video:
        assert video.frame_times == pytest.approx([frame.time for frame in frames])
        for index in indices:
            frame = video.read_frame(index)
            assert (frame.index, frame.time) == (index, frames[index].time)
            assert np.array_equal(frame.image, frames[index].image)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx265"),
        ("a.webm", "libvpx-vp9"),
        ("a.avi", "mpeg4"),
        ("a.ts", "libx264"),
        ("a.flv", "libx264"),
        ("a.vob", "mpeg2video"),
        ("a.m2v", "mpeg2video"),
        ("a.mxf", "mpeg2video"),
        ("a.asf", "wmv2"),
        ("a.h264", "libx264"),
        ("a.hevc", "libx265"),
        ("a.ivf", "libvpx"),
        ("a.rm", "rv10"),
    ],
)
def test_container_is_identified_read_in_order_and_seekable(tmp_path, name, codec):
    path = write_clip(
        tmp_path / name, NUMBERED_FRAMES, None, codec, encoder_options={"g": "8"}, time_base=FRAME_TIME_BASE
    )
    path = path.rename(tmp_path / "recording")
    assert detect_media_type(path) == "video"
    frames = list(read_video_frames(path))
    assert [(frame.index, read_frame_number(frame.image)) for frame in frames] == [
        (index, index) for index in range(30)
    ]
    assert np.diff([frame.time for frame in frames]) == pytest.approx(0.04)
    assert_seeking_equals_reading(path)


def test_motion_jpeg_stream_is_a_video(tmp_path):
    path = write_clip(tmp_path / "a.mjpeg", NUMBERED_FRAMES, codec="mjpeg", pixel_format="yuvj420p")
    assert detect_media_type(path) == "video"
    assert [read_frame_number(frame.image) for frame in read_video_frames(path)] == list(range(30))


def test_dv_is_read_at_its_displayed_size(tmp_path):
    options = {"codec": "dvvideo", "encoder_options": {"aspect": "16/15"}, "time_base": FRAME_TIME_BASE}
    (frame,) = read_video_frames(write_clip(tmp_path / "a.dv", [cv2.resize(SCENE, (720, 576))], **options))
    assert (frame.width, frame.height) == (768, 576)


def test_seeking_rejects_an_index_out_of_range(tmp_path):
    with SeekableVideo(write_clip(tmp_path / "a.mp4", NUMBERED_FRAMES)) as video:  # noqa: SIM117
        with pytest.raises(UsageError, match=r"index must be in \[0, 29\], got 30"):
            video.read_frame(30)


def test_variable_frame_times_are_reported(run_cli, tmp_path):
    times = [0, 33, 67, 200, 217, 233, 500, 533, 900, 1000]
    records = run_cli("detect", write_clip(tmp_path / "a.mp4", NUMBERED_FRAMES[:10], times)).records
    assert [(record["frame"], round(record["time"] * 1000)) for record in records] == list(enumerate(times))


def test_joined_transport_streams_have_one_timeline(tmp_path):
    path = write_clip(tmp_path / "a.ts", NUMBERED_FRAMES[:13], audio_codec="aac", encoder_options={"g": "5"})
    path.write_bytes(path.read_bytes() * 3)
    frames = list(read_video_frames(path))
    assert [read_frame_number(frame.image) for frame in frames] == list(range(13)) * 3
    assert np.diff([frame.time for frame in frames]) == pytest.approx(0.1, abs=0.061)
    assert_seeking_equals_reading(path)


@pytest.mark.parametrize(
    ("segments", "expected_numbers"),
    [([(0.48, 0.4)], range(12, 22)), ([(0, 0.2), (0.72, 0.4)], [*range(5), *range(18, 28)])],
)
def test_edit_list_selects_the_frames(tmp_path, segments, expected_numbers):
    options = {"encoder_options": {"g": "8", "bf": "0"}, "video_track_timescale": "48000", "movie_timescale": "1000"}
    path = set_edit_list(write_clip(tmp_path / "a.mp4", NUMBERED_FRAMES, **options), *segments)
    assert [read_frame_number(frame.image) for frame in read_video_frames(path)] == list(expected_numbers)
    assert_seeking_equals_reading(path)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotation_is_applied_for_detection_and_kept_in_the_copy(run_cli, tmp_path, quarter_turns):
    source = write_clip(tmp_path / "a.mp4", [np.rot90(SCENE, -quarter_turns)] * 2, rotation=90 * quarter_turns)
    record = run_cli("detect", source).records[0]
    assert (record["width"], record["height"]) == (320, 192)
    assert_detected(record["faces"], SCENE_BOXES)
    run_cli("blur", source, "-o", "b.mp4")
    output_frame = read_clip("b.mp4")[0]
    assert output_frame.rotation == read_clip(source)[0].rotation != 0
    assert_masked(np.rot90(output_frame.to_ndarray(format="rgb24"), quarter_turns), SCENE, SCENE_BOXES[0])


@pytest.mark.parametrize(("stored_size", "pixel_aspect_ratio"), [((160, 192), "2/1"), ((320, 96), "1/2")])
def test_non_square_pixels_are_stretched(run_cli, tmp_path, stored_size, pixel_aspect_ratio):
    squeezed = cv2.resize(SCENE, stored_size, interpolation=cv2.INTER_AREA)
    source = write_clip(tmp_path / "a.mp4", [squeezed] * 2, encoder_options={"aspect": pixel_aspect_ratio})
    record = run_cli("detect", source).records[0]
    assert (record["width"], record["height"]) == (320, 192)
    assert_detected(record["faces"], SCENE_BOXES, 0.7)
    run_cli("blur", source, "-o", "b.mp4")
    assert (read_clip("b.mp4")[0].width, read_clip("b.mp4")[0].height) == stored_size
    assert_masked(next(read_video_frames("b.mp4")).image, SCENE, SCENE_BOXES[0])


def test_clean_aperture_is_cropped_in_detection_and_in_the_copy(run_cli, tmp_path):
    clean_aperture = pack_box(b"clap", struct.pack(">8i", 280, 1, 160, 1, 0, 1, 0, 1))
    source = append_mp4_box(write_clip(tmp_path / "a.mp4", [SCENE] * 2), b"avc1", clean_aperture)
    cropped_boxes = SCENE_BOXES - (20, 16, 20, 16)
    assert_detected(run_cli("detect", source).records[0]["faces"], cropped_boxes, 0.7)
    run_cli("blur", source, "-o", "b.mp4")
    output = read_clip("b.mp4")[0].to_ndarray(format="rgb24")
    assert output.shape == (160, 280, 3)
    assert_masked(output, SCENE[16:-16, 20:-20], cropped_boxes[0])


@pytest.mark.parametrize("encoder_options", [{"flags": "+ildct+ilme"}, {}], ids=["flagged", "unflagged"])
def test_moving_face_in_interlaced_video_is_detected_and_masked_in_both_fields(run_cli, tmp_path, encoder_options):
    fields = [make_scene(320, 128, (60 + 10 * index, 64, 36)) for index in range(12)]
    frames = [image.copy() for image, _ in fields[::2]]
    for frame, (bottom_field, _) in zip(frames, fields[1::2], strict=True):
        frame[1::2] = bottom_field[1::2]
    source = write_clip(tmp_path / "a.mp4", frames, encoder_options=encoder_options | {"crf": "12"})
    for record, (_, boxes) in zip(run_cli("detect", source).records, fields[::2], strict=True):
        assert_detected(record["faces"], boxes)
    run_cli("blur", source, "-o", "b.mp4", "--style", "solid", "--color", "black")
    output_frames = read_clip("b.mp4")
    for index, (_, boxes) in enumerate(fields):
        left, top, right, bottom = boxes[0].astype(int)
        assert output_frames[index // 2].to_ndarray(format="gray")[top:bottom, left:right].max() < 25


def test_progressive_video_is_not_deinterlaced(tmp_path):
    (frame,) = read_video_frames(write_clip(tmp_path / "a.mp4", [SCENE]))
    assert not frame.is_interlaced


@pytest.mark.parametrize(
    ("name", "codec", "damage", "muxer_options"),
    [
        ("a.mp4", "libx264", "truncated", {}),
        ("a.mp4", "libx264", "truncated", {"movflags": "faststart"}),
        ("a.mkv", "libx264", "truncated", {}),
        ("a.wmv", "wmv2", "truncated", {}),
        ("a.flv", "libx264", "truncated", {}),
        ("a.mp4", "libx264", "zeroed", {}),
        ("a.flv", "libx264", "zeroed", {}),
        ("a.mpg", "mpeg2video", "zeroed", {}),
    ],
)
def test_damaged_video_fails_and_leaves_no_output(run_cli, tmp_path, name, codec, damage, muxer_options):
    noise = np.random.default_rng(0).integers(0, 255, (50, 64, 64, 3), np.uint8)
    source = write_clip(tmp_path / name, noise, codec=codec, time_base=FRAME_TIME_BASE, **muxer_options)
    size = source.stat().st_size
    if damage == "truncated":
        os.truncate(source, size // 2)
    else:
        with source.open("r+b") as file:
            file.seek(size // 2)
            file.write(bytes(size // 5))
    with pytest.raises(MediaError, match="cut off"):
        list(read_video_frames(source))
    assert run_cli("blur", name, "-o", "out").exit_code == 1
    assert not list(Path("out").glob("a.*"))


def test_playlist_named_like_a_video_opens_no_other_file(tmp_path):
    write_clip(tmp_path / "private.mp4", [SCENE])
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(MediaError, match=r"a\.mp4: not a video"):
        list(read_video_frames(tmp_path / "a.mp4"))


def test_parts_of_a_split_dvd_title_are_read(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (40, 96, 128, 3), np.uint8)
    options = {"codec": "mpeg2video", "encoder_options": {"g": "10", "b": "4M"}, "time_base": FRAME_TIME_BASE}
    content = write_clip(tmp_path / "a.vob", noise, muxer="vob", **options).read_bytes()
    split_offset = len(content) * 3 // 8 // 2048 * 2048
    (tmp_path / "1.vob").write_bytes(content[:split_offset])
    (tmp_path / "2.vob").write_bytes(content[split_offset:])
    assert 10 < len(list(read_video_frames(tmp_path / "1.vob"))) < 20
    assert len(list(read_video_frames(tmp_path / "2.vob"))) >= 20  # the two whole groups of pictures
