import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from clips import (
    make_numbered_frames,
    mark_equirectangular,
    read_audio_packets,
    read_clip,
    read_frame_number,
    set_edit_list,
    write_clip,
)
from scenes import assert_masked, make_scene

from denseface.errors import OutputError
from denseface.media.output_formats import get_added_suffix
from denseface.media.video import read_video_frames
from denseface.media.video_writing import rewrite_video

SCENES = [make_scene(320, 192, (70 + 6 * index, 96, 70)) for index in range(10)]
FRAMES = [image for image, _ in SCENES]
TIMES = [0, 33, 67, 200, 217, 233, 500, 533, 900, 1000]
NUMBERED_FRAMES = make_numbered_frames(25)
HDR10_PARAMETERS = (
    "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1):max-cll=1000,400"
)


def copy_video(source, target_name=None, edit=lambda frame: None, **options):
    """Rewrite a video, by default under the name that `blur` would give it."""
    target = source.with_name(target_name or f"copy-{source.name}{get_added_suffix(source)}")
    rewrite_video(source, target, (edit for _ in read_video_frames(source)), **options)
    return target


def decode_audio(path):
    """Return the codec, the duration in seconds and the dominant frequency in hertz of the first audio stream."""
    with av.open(path) as container:
        codec_name = container.streams.audio[0].codec_context.codec.canonical_name
        resampler = av.AudioResampler("flt", "mono", 8000)
        frames = [resampled for frame in container.decode(audio=0) for resampled in resampler.resample(frame)]
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return codec_name, len(samples) / 8000, np.abs(np.fft.rfft(samples)).argmax() * 8000 / len(samples)


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
def test_blur_keeps_timestamps_and_audio_and_drops_the_location(run_cli, tmp_path, suffix):
    tags = {"location": "+48.8577+002.2950/"}
    source = write_clip(tmp_path / f"a.{suffix}", FRAMES, TIMES, audio_codec="aac", tags=tags)
    assert run_cli("blur", source, "-o", "out").exit_code == 0
    target = Path("out", source.name)
    assert [frame.time for frame in read_clip(target)] == [frame.time for frame in read_clip(source)]
    assert read_audio_packets(target) == read_audio_packets(source)
    assert 1 < av.open(target).duration / av.time_base < 1.15
    assert "48.8577" not in str(av.open(target).metadata)
    assert "48.8577" in str(av.open(copy_video(source, keep_location=True)).metadata)
    for frame, (image, boxes) in zip(read_clip(target), SCENES, strict=True):
        assert_masked(frame.to_ndarray(format="rgb24"), image, boxes[0])


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.mp4", "libx265", "yuv420p10le"),
        ("a.mkv", "libx264", "yuv444p"),
        ("a.mkv", "ffv1", "gray16le"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.webm", "libsvtav1", "yuv420p10le"),
        ("a.mts", "libx264", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
    ],
)
def test_pixel_format_size_and_times_are_kept(tmp_path, monkeypatch, name, codec, pixel_format):
    monkeypatch.setenv("SVT_LOG", "1")
    source = write_clip(tmp_path / name, NUMBERED_FRAMES[:10], codec=codec, pixel_format=pixel_format)

    def describe_frames(path):
        return [
            (frame.format.name, frame.width, frame.time, read_frame_number(frame.to_ndarray(format="rgb24")))
            for frame in read_clip(path)
        ]

    assert describe_frames(copy_video(source)) == describe_frames(source)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "max_error"),
    [("a.mkv", "ffv1", "bgr0", 0), ("a.mov", "png", "rgb24", 2), ("a.avi", "mjpeg", "yuvj422p", 2)],
)
def test_rgb_and_full_range_video_keep_their_colors(tmp_path, name, codec, pixel_format, max_error):
    colors = np.array([[[0, 0, 0], [8, 8, 8], [247, 247, 247], [200, 30, 30], [30, 200, 30], [30, 30, 200]]], np.uint8)
    source = write_clip(tmp_path / name, [colors.repeat(64, 0).repeat(32, 1)], codec=codec, pixel_format=pixel_format)
    (original,) = read_video_frames(source)
    (output,) = read_video_frames(copy_video(source))
    assert np.abs(output.image.astype(int) - original.image)[32, 16::32].max() <= max_error


@pytest.mark.parametrize(
    ("codec", "pixel_format", "encoder_options"),
    [
        ("libx264", "yuv420p", {}),
        ("libx264", "yuv420p10le", {"colorspace": "bt709"}),
        ("libx264", "yuv444p", {"colorspace": "bt2020nc", "color_range": "pc"}),
        ("ffv1", "bgr0", {}),
    ],
)
def test_converted_color_is_displayed_as_requested(tmp_path, codec, pixel_format, encoder_options):
    def fill_frame(frame):
        for plane, value in zip(frame.planes, frame.convert_color((200, 40, 90)), strict=True):
            plane[:] = value

    source = write_clip(tmp_path / "a.mkv", FRAMES[:1], None, codec, pixel_format, encoder_options=encoder_options)
    (frame,) = read_video_frames(copy_video(source, edit=fill_frame))
    assert frame.image.mean(axis=(0, 1)) == pytest.approx((200, 40, 90), abs=3)


def test_edit_does_not_reach_the_decoders_reference_frames(tmp_path):
    source = write_clip(tmp_path / "a.mp4", [FRAMES[0]] * 8, encoder_options={"bf": "0"})
    edits = [lambda frame: frame.planes[0].fill(16)] + [lambda frame: None] * 7
    rewrite_video(source, tmp_path / "b.mp4", edits)
    *_, last_frame = read_video_frames(tmp_path / "b.mp4")
    assert np.abs(last_frame.image.astype(int) - FRAMES[0]).mean() < 4


@pytest.mark.parametrize("edit_count", [1, 3])
def test_wrong_number_of_edits_writes_nothing(tmp_path, edit_count):
    with pytest.raises(ValueError, match="argument 2 is"):
        rewrite_video(write_clip(tmp_path / "a.mp4", FRAMES[:2]), tmp_path / "b.mp4", [lambda frame: None] * edit_count)
    assert not (tmp_path / "b.mp4").exists()


@pytest.mark.parametrize(
    ("name", "video_codec", "audio_codec", "target_name", "expected_codec"),
    [
        ("a.wmv", "wmv2", "wmav2", "b.mkv", "flac"),
        ("a.mov", "libx264", "pcm_alaw", "b.mov", "pcm_alaw"),
        ("a.mov", "libx264", "pcm_mulaw", "b.mp4", "aac"),
        ("a.mov", "libx264", "pcm_alaw", "b.flv", "aac"),
        ("a.avi", "mpeg4", "adpcm_ima_wav", "b.avi", "adpcm_ima_wav"),
        ("a.avi", "mpeg4", "adpcm_ms", "b.ts", "aac"),
        ("a.m2ts", "libx264", "pcm_bluray", "b.m2ts", "pcm_bluray"),
        ("a.m2ts", "libx264", "pcm_bluray", "b.ts", "aac"),
        ("a.ts", "libx264", "aac", "b.mp4", "aac"),
        ("a.mp4", "libx264", "aac", "b.webm", "opus"),
    ],
)
def test_audio_is_copied_or_encoded_again(tmp_path, name, video_codec, audio_codec, target_name, expected_codec):
    source = write_clip(tmp_path / name, NUMBERED_FRAMES, codec=video_codec, audio_codec=audio_codec, audio_seconds=1)
    codec_name, seconds, frequency = decode_audio(copy_video(source, target_name))
    assert codec_name == expected_codec
    assert seconds == pytest.approx(1, abs=0.08)
    assert frequency == pytest.approx(440, abs=3)


def test_audio_is_dropped_on_request(tmp_path):
    source = write_clip(tmp_path / "a.mp4", FRAMES[:2], audio_codec="aac")
    assert not av.open(copy_video(source, drop_audio=True)).streams.audio


def test_joined_transport_streams_keep_audio_and_video_synchronized(tmp_path):
    source = write_clip(tmp_path / "a.ts", NUMBERED_FRAMES, audio_codec="aac", audio_seconds=1)
    source.write_bytes(source.read_bytes() * 4)
    target = copy_video(source)
    frames = read_clip(target)
    assert len(frames) == 100
    assert decode_audio(target)[1] == pytest.approx(4, abs=0.15)
    assert float(read_audio_packets(target)[-1][0]) == pytest.approx(frames[-1].time, abs=0.05)


@pytest.mark.parametrize("target_name", ["b.mp4", "b.ts"])
@pytest.mark.parametrize("segments", [[(0.52, 0.4)], [(0, 0.2), (0.72, 0.2)]])
def test_what_an_edit_list_cuts_out_is_not_written(tmp_path, segments, target_name):
    options = {"encoder_options": {"g": "8", "bf": "0"}, "video_track_timescale": "48000", "movie_timescale": "1000"}
    source = write_clip(tmp_path / "a.mp4", NUMBERED_FRAMES, audio_codec="aac", audio_seconds=1, **options)
    target = copy_video(set_edit_list(source, *segments), target_name)
    assert len(read_clip(target)) == 10
    assert decode_audio(target)[1] == pytest.approx(0.45, abs=0.08)


def test_repeated_frames_keep_the_duration(tmp_path):
    # Theora marks a repeated frame by an empty packet. PyAV has no Theora encoder, so this is raw gray video in IVF.
    header = struct.pack("<4sHH4sHHIIQ", b"DKIF", 0, 32, b"Y800", 96, 64, 25, 1, 25)
    packets = [image[..., 0].tobytes() for image in NUMBERED_FRAMES[:3]] + [b""] * 22
    source = tmp_path / "a.ivf"
    source.write_bytes(header + b"".join(struct.pack("<IQ", len(data), pts) + data for pts, data in enumerate(packets)))
    last_frame = list(read_video_frames(copy_video(source)))[-1]
    assert read_frame_number(last_frame.image) == 2
    assert last_frame.time == pytest.approx(0.96)


@pytest.mark.parametrize("field_order", ["tff", "bff"])
def test_field_order_is_kept(tmp_path, field_order):
    graph = av.filter.Graph()
    frame = av.VideoFrame.from_ndarray(FRAMES[0], "rgb24")
    source_filter = graph.add_buffer(width=320, height=192, format="rgb24", time_base=Fraction(1, 25))
    graph.link_nodes(source_filter, graph.add("setfield", field_order), graph.add("buffersink")).configure()
    graph.push(frame)
    source = write_clip(tmp_path / "a.mts", [graph.pull()] * 3, encoder_options={"flags": "+ildct+ilme"})

    def read_field_order(path):
        """Tell the field order by which field `separatefields` emits first."""
        decoded = read_clip(path)[0]
        assert decoded.interlaced_frame
        decoded.make_writable()
        luma = np.frombuffer(decoded.planes[0], np.uint8).reshape(decoded.height, -1)
        luma[0::2] = 1
        luma[1::2] = 2
        splitter = av.filter.Graph()
        buffer = splitter.add_buffer(width=320, height=192, format="yuv420p", time_base=decoded.time_base)
        splitter.link_nodes(buffer, splitter.add("separatefields"), splitter.add("buffersink")).configure()
        splitter.push(decoded)
        return {1: "tff", 2: "bff"}[bytes(splitter.pull().planes[0])[0]]

    assert read_field_order(source) == field_order
    assert read_field_order(copy_video(source)) == field_order


@pytest.mark.parametrize("target_name", ["b.mp4", "b.mkv", "b.avi"])
def test_hdr10_metadata_is_kept(tmp_path, target_name):
    options = {
        "x265-params": f"log-level=none:{HDR10_PARAMETERS}",
        "color_trc": "smpte2084",
        "color_primaries": "bt2020",
    }
    source = write_clip(tmp_path / "a.mp4", FRAMES[:2], None, "libx265", "yuv420p10le", encoder_options=options)
    original = read_clip(source)[0]
    output = read_clip(copy_video(source, target_name))[0]
    assert (output.format.name, output.color_primaries, output.color_trc) == ("yuv420p10le", 9, 16)
    for name in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"):
        assert bytes(output.side_data[name]) == bytes(original.side_data[name])


@pytest.mark.parametrize("target_name", ["b.mp4", "b.mkv"])
def test_360_degree_projection_is_kept(tmp_path, target_name):
    source = write_clip(tmp_path / "a.mp4", NUMBERED_FRAMES)
    assert not next(read_video_frames(source)).is_equirectangular
    frames = list(read_video_frames(copy_video(mark_equirectangular(source), target_name)))
    assert frames[0].is_equirectangular
    assert [read_frame_number(frame.image) for frame in frames] == list(range(25))


@pytest.mark.parametrize("target_name", ["b.avi", "b.webm"])
def test_container_that_would_lose_the_projection_is_refused(tmp_path, target_name):
    with pytest.raises(OutputError, match="360-degree projection"):
        copy_video(mark_equirectangular(write_clip(tmp_path / "a.mp4", FRAMES[:2])), target_name)


def test_tags_that_are_not_utf8_are_tolerated(tmp_path):
    source = write_clip(tmp_path / "a.mp4", FRAMES[:2], tags={"title": "caf?", "location": "+48.85+002.35/"})
    source.write_bytes(source.read_bytes().replace(b"caf?", b"caf\xe9"))
    assert len(read_clip(copy_video(source, keep_location=True))) == 2
