"""`detect --format xmp`, checked with ExifTool."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from clips import write_clip
from hypothesis import given
from hypothesis import strategies as st
from labelled import write_text
from numpy.testing import assert_allclose
from PIL import Image
from scenes import assert_detected, make_background, make_scene, save_image

from denseface.datasets.formats import read_dataset
from denseface.datasets.xmp_document import NAMESPACES, XmpDocument
from denseface.datasets.xmp_regions import MICROSOFT_SCHEMA, MWG_SCHEMA, list_face_regions, merge_face_regions
from denseface.ops import box_ops

requires_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="ExifTool is not installed")

WIDTH, HEIGHT = 400, 240
IMAGE, FACE_BOXES = make_scene(WIDTH, HEIGHT, (90, 80, 70), (270, 150, 60))
XMP_OPTIONS = ("--format", "xmp")
# What Pillow must do to a displayed image, to store it under each EXIF orientation.
STORING_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
# A region around the first face, looser than a detection, and one that is no face.
EXIFTOOL_TAGS = (
    "-XMP:Rating=4",
    "-XMP:Subject=Zoë & <friends>",
    "-XMP-mwg-rs:RegionInfo={AppliedToDimensions={W=400,H=240,Unit=pixel},RegionList=["
    "{Name=Zoë,Type=Face,Area={X=0.225,Y=0.33,W=0.2,H=0.4,Unit=normalized}},"
    "{Type=Focus,Area={X=0.675,Y=0.625,W=0.12,H=0.25,Unit=normalized}}]}",
)


def run_exiftool(*arguments):
    return subprocess.run(["exiftool", *map(str, arguments)], capture_output=True, check=True).stdout


def read_tags(*paths):
    """Return each file's XMP as ExifTool reads it. A warning fails the test."""
    tags_by_file = json.loads(run_exiftool("-json", "-struct", "-validate", "-warning", "-XMP:all", *paths))
    for tags in tags_by_file:
        assert tags.pop("Validate") == "OK", tags.get("Warning")
    return tags_by_file


def store_image(image, orientation):
    image = Image.fromarray(image)
    return np.asarray(image.transpose(STORING_TRANSPOSES[orientation]) if orientation > 1 else image)


def save_oriented_image(path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return save_image(path, store_image(IMAGE, orientation), exif=exif)


def find_stored_boxes(orientation):
    """Return `FACE_BOXES` in the stored image, by transposing a mask of each."""
    boxes = []
    for x1, y1, x2, y2 in np.rint(FACE_BOXES).astype(int):
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        mask[y1:y2, x1:x2] = 255
        boxes.append(Image.fromarray(store_image(mask, orientation)).getbbox())
    return boxes


def get_mwg_faces(tags):
    """Return the name and the box in stored pixels of each MWG face region."""
    dimensions = tags["RegionInfo"]["AppliedToDimensions"]
    faces = []
    for region in tags["RegionInfo"]["RegionList"]:
        if region["Type"] == "Face":
            area = np.array([float(region["Area"][key]) for key in "XYWH"]) * ([dimensions["W"], dimensions["H"]] * 2)
            faces.append({"name": region.get("Name"), "box": box_ops.convert_cxcywh_to_xyxy(area[:2], area[2:])})
    return faces


@requires_exiftool
@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_regions_refer_to_the_stored_image_under_every_orientation(run_cli, tmp_path, suffix):
    paths = [
        save_oriented_image(tmp_path / f"photos/{orientation}{suffix}", orientation) for orientation in range(1, 9)
    ]
    contents = [path.read_bytes() for path in paths]
    assert run_cli("detect", "photos", *XMP_OPTIONS).exit_code == 0
    assert [path.read_bytes() for path in paths] == contents
    for orientation, tags in enumerate(read_tags(*(f"{path}.xmp" for path in paths)), 1):
        width, height = (WIDTH, HEIGHT) if orientation < 5 else (HEIGHT, WIDTH)
        assert tags["RegionInfo"]["AppliedToDimensions"] == {"W": width, "H": height, "Unit": "pixel"}
        faces = get_mwg_faces(tags)
        assert_detected(faces, find_stored_boxes(orientation), iou=0.7)
        rectangles = [region["Rectangle"].split(",") for region in tags["RegionInfoMP"]["Regions"]]
        microsoft_boxes = box_ops.convert_xywh_to_xyxy(np.array(rectangles, float)) * ([width, height] * 2)
        assert_allclose(microsoft_boxes, [face["box"] for face in faces], atol=0.01)
    for sample in read_dataset("photos"):
        assert_detected(sample, FACE_BOXES, iou=0.7)


@requires_exiftool
@pytest.mark.parametrize("spelling", [(), ("-api", "Compact=Shorthand")], ids=["elements", "attributes"])
@pytest.mark.parametrize("tagged_file", ["a.jpg.xmp", "a.xmp", "a.jpg"])
def test_existing_metadata_is_kept_and_a_second_run_changes_nothing(run_cli, tmp_path, tagged_file, spelling):
    save_image(tmp_path / "a.jpg", IMAGE)
    run_exiftool("-overwrite_original", *spelling, *EXIFTOOL_TAGS, tagged_file)
    sidecar = Path("a.xmp" if tagged_file == "a.xmp" else "a.jpg.xmp")
    (expected_tags,) = json.loads(run_exiftool("-json", "-struct", "-XMP:all", tagged_file))
    assert run_cli("detect", "a.jpg", *XMP_OPTIONS).exit_code == 0
    assert list(Path().glob("*.xmp")) == [sidecar]
    (tags,) = read_tags(sidecar)
    named_face, new_face = get_mwg_faces(tags)
    assert named_face["name"] == "Zoë"
    assert new_face["name"] is None
    assert_detected([new_face], FACE_BOXES[1])
    tags["RegionInfo"]["RegionList"].pop()
    assert len(tags.pop("RegionInfoMP")["Regions"]) == 1
    assert tags == expected_tags | {"SourceFile": sidecar.name}
    status = sidecar.stat()
    run_cli("detect", "a.jpg", *XMP_OPTIONS)
    assert sidecar.stat().st_mtime_ns == status.st_mtime_ns


@requires_exiftool
def test_region_name_is_text_and_names_only_unnamed_faces(run_cli, tmp_path):
    save_image(tmp_path / "a.jpg", IMAGE)
    run_exiftool(*EXIFTOOL_TAGS, "a.jpg.xmp")
    run_cli("detect", "a.jpg", *XMP_OPTIONS)
    name = "<Unknown> & 'other'"
    run_cli("detect", "a.jpg", *XMP_OPTIONS, "--region-name", name)
    (tags,) = read_tags("a.jpg.xmp")
    assert [face["name"] for face in get_mwg_faces(tags)] == ["Zoë", name]
    assert [region["PersonDisplayName"] for region in tags["RegionInfoMP"]["Regions"]] == [name]
    assert run_cli("detect", "a.jpg", *XMP_OPTIONS, "--region-name", "a\x01").exit_code == 2


@requires_exiftool
def test_output_directory_gets_merged_copies_and_the_library_is_untouched(run_cli, tmp_path):
    save_image(tmp_path / "photos/2019/a.jpg", IMAGE)
    save_image(tmp_path / "photos/faceless.jpg", make_background(64, 48))
    write_clip(tmp_path / "photos/clip.mp4", [IMAGE])
    run_exiftool(*EXIFTOOL_TAGS, "photos/2019/a.xmp")
    contents = {path: path.read_bytes() for path in Path("photos").rglob("*.*")}
    assert run_cli("detect", "photos", *XMP_OPTIONS, "-o", "sidecars").exit_code == 0
    assert {path: path.read_bytes() for path in Path("photos").rglob("*.*")} == contents
    assert list(Path("sidecars").rglob("*.*")) == [Path("sidecars/2019/a.jpg.xmp")]
    assert [face["name"] for face in get_mwg_faces(*read_tags("sidecars/2019/a.jpg.xmp"))] == ["Zoë", None]
    shutil.rmtree("photos/2019")
    run_cli("detect", "photos", *XMP_OPTIONS, "-o", "sidecars", "--resume")
    assert Path("sidecars/2019/a.jpg.xmp").exists()


def test_sidecar_of_a_raw_file_with_the_same_stem_is_left_alone(run_cli, tmp_path):
    save_image(tmp_path / "a.jpg", IMAGE)
    write_text(tmp_path / "a.cr2", "raw")
    write_text(tmp_path / "a.xmp", "for the raw file")
    assert run_cli("detect", "a.jpg", *XMP_OPTIONS).exit_code == 0
    assert Path("a.xmp").read_text() == "for the raw file"
    assert Path("a.jpg.xmp").exists()


@pytest.mark.parametrize(("text", "expected_message"), [("<x:xmpmeta", "not valid XML"), ("<notes/>", "not XMP")])
def test_unreadable_sidecar_is_kept_and_fails_alone(run_cli, tmp_path, text, expected_message):
    save_image(tmp_path / "a.jpg", IMAGE)
    save_image(tmp_path / "b.jpg", IMAGE)
    write_text(tmp_path / "a.jpg.xmp", text)
    result = run_cli("detect", "a.jpg", "b.jpg", *XMP_OPTIONS)
    assert result.exit_code == 1
    assert expected_message in result.stderr
    assert Path("a.jpg.xmp").read_text() == text
    assert Path("b.jpg.xmp").exists()


def test_linked_sidecar_stays_linked(run_cli, tmp_path):
    save_image(tmp_path / "a.jpg", IMAGE)
    os.symlink(write_text(tmp_path / "store/a.xmp", ""), "a.jpg.xmp")
    run_cli("detect", "a.jpg", *XMP_OPTIONS)
    assert Path("a.jpg.xmp").is_symlink()
    assert "RegionList" in Path("store/a.xmp").read_text()


def test_stale_embedded_orientation_does_not_reach_the_sidecar(run_cli, tmp_path):
    packet = format_packet(f'<r:Description xmlns:t="{NAMESPACES["tiff"]}" t:Orientation="6" t:Make="Maker"/>')
    exif = Image.Exif()
    exif[0x0112] = 1
    save_image(tmp_path / "a.jpg", IMAGE, xmp=packet, exif=exif)
    run_cli("detect", "a.jpg", *XMP_OPTIONS)
    assert 't:Make="Maker"' in Path("a.jpg.xmp").read_text()
    assert "Orientation" not in Path("a.jpg.xmp").read_text()


def format_packet(content):
    rdf = f'<r:RDF xmlns:r="{NAMESPACES["rdf"]}">{content}</r:RDF>'
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/">{rdf}</x:xmpmeta>'.encode()


def test_merge_follows_namespaces_instead_of_prefixes():
    kept_markup = '<!-- note --><stArea:text xmlns:stArea="urn:other">one&#xD;\ntwo</stArea:text>'
    packet = format_packet(
        f'<r:Description xmlns:m="{NAMESPACES["mwg-rs"]}" xmlns:a="{NAMESPACES["stArea"]}" xmlns:stArea="urn:other" '
        f'xmlns:d="{NAMESPACES["stDim"]}">{kept_markup}<m:Regions><r:Description>'
        '<m:AppliedToDimensions d:w="200" d:h="100"/>'
        '<m:RegionList><r:Seq><r:li><r:Description m:Name="A">'
        '<m:Area a:x="40" a:y="20" a:w="40" a:h="20" a:unit="pixel"/>'
        "</r:Description></r:li></r:Seq></m:RegionList></r:Description></m:Regions></r:Description>"
    )
    boxes = np.array([[0.1, 0.1, 0.3, 0.3], [0.6, 0.6, 0.8, 0.8]])
    document = XmpDocument(packet)
    assert merge_face_regions(document, boxes, (200, 100), None)
    assert kept_markup.encode() in document.serialize()
    assert_allclose([region.box for region in list_face_regions(XmpDocument(document.serialize()), MWG_SCHEMA)], boxes)


@given(st.integers(0, 2**32), st.integers(1, 12), st.integers(0, 12))
def test_merge_is_idempotent_even_for_overlapping_faces(seed, face_count, earlier_count):
    rng = np.random.default_rng(seed)
    boxes = box_ops.convert_xywh_to_xyxy(rng.uniform(0.02, 0.5, (face_count, 4)))
    document = XmpDocument()
    merge_face_regions(document, boxes[:earlier_count], (100, 80), None)
    merge_face_regions(document, boxes, (100, 80), None)
    document = XmpDocument(document.serialize())
    assert not merge_face_regions(document, boxes, (100, 80), None)
    for schema in (MWG_SCHEMA, MICROSOFT_SCHEMA):
        assert_allclose([region.box for region in list_face_regions(document, schema)], boxes, atol=1e-5)
