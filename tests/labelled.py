"""Writers of the same labels in each format. `labels` maps an image's name to (width, height, boxes, landmarks)."""

import json

import numpy as np
from scenes import make_background, make_scene, save_image

from denseface.ops import box_ops


def write_images(root, labels):
    """Write an image without a face for each entry, under `root`/images."""
    for name, (width, height, _, _) in labels.items():
        save_image(root / "images" / name, make_background(width, height))


def write_face_images(root, count):
    """Write `count` images with one face each and one with none, under `root`/images. Return their labels."""
    labels = {"none.jpg": (160, 120, np.zeros((0, 4)), None)}
    write_images(root, labels)
    for index in range(count):
        image, boxes = make_scene(200, 160, (60 + 37 * index % 80, 80, 44 + 7 * index % 30))
        save_image(root / f"images/{index}.jpg", image)
        labels[f"{index}.jpg"] = (200, 160, boxes, None)
    return labels


def write_text(path, text):
    """Write a file, creating missing directories, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_tree(root, files):
    """Write text files from a dict by relative path. A value of None writes a 100x80 image."""
    for name, text in files.items():
        if text is None:
            save_image(root / name, make_background(100, 80))
        else:
            write_text(root / name, text)
    return root


def convert_to_xywh(box):
    return [*box[:2], *box_ops.get_box_wh(box)]


def write_coco(root, labels):
    images = []
    annotations = []
    for image_id, (name, (width, height, boxes, landmarks)) in enumerate(labels.items(), 1):
        images.append({"id": image_id, "file_name": name, "width": width, "height": height})
        for index, box in enumerate(boxes):
            annotation = {"id": len(annotations) + 1, "image_id": image_id, "category_id": 1}
            annotation |= {"bbox": convert_to_xywh(box), "iscrowd": 0, "area": box_ops.compute_areas(box)}
            if landmarks is not None:
                annotation["keypoints"] = np.c_[landmarks[index], [2] * 5].ravel().tolist()
            annotations.append(annotation)
    document = {"info": {}, "images": images, "annotations": annotations, "categories": [{"id": 1, "name": "face"}]}
    return write_text(root / "labels.json", json.dumps(document, indent=1))


def write_yolo(root, labels):
    for name, (width, height, boxes, landmarks) in labels.items():
        rows = np.hstack([box_ops.get_centers(boxes), box_ops.get_box_wh(boxes)])
        if landmarks is not None:
            rows = np.hstack([rows, landmarks.reshape(-1, 10)])
        normalized_rows = rows / np.tile((width, height), rows.shape[1] // 2)
        text = "".join(f"0 {' '.join(map(str, row))}\n" for row in normalized_rows)
        write_text((root / "labels" / name).with_suffix(".txt"), text)
    return root


def _format_tags(tags, values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, values, strict=True))


def write_voc(root, labels):
    landmark_tags = [axis + number for number in "12345" for axis in "xy"]
    for name, (width, height, boxes, landmarks) in labels.items():
        size = _format_tags(("width", "height"), (width, height))
        lines = ["<annotation>", "<filename>wrong.jpg</filename>", f"<size>{size}</size>"]
        for index, box in enumerate(boxes):
            content = f"<bndbox>{_format_tags(('xmin', 'ymin', 'xmax', 'ymax'), np.add(box, (1, 1, 0, 0)))}</bndbox>"
            if landmarks is not None:
                content += f"<lm>{_format_tags(landmark_tags, landmarks[index].ravel())}</lm>"
            lines.append(f"<object><name>face</name>{content}</object>")
        write_text((root / "Annotations" / name).with_suffix(".xml"), "\n".join([*lines, "</annotation>\n"]))
    return root


def write_wider(root, labels):
    lines = []
    for name, (_, _, boxes, _) in labels.items():
        face_lines = [" ".join(map(str, convert_to_xywh(box))) + " 0" * 6 for box in boxes]
        lines += [name, str(len(boxes)), *(face_lines or ["0 " * 10])]
    return write_text(root / "split/gt.txt", "\n".join(lines))


def write_retinaface(root, labels):
    lines = []
    for name, (_, _, boxes, landmarks) in labels.items():
        if landmarks is None:
            landmarks = np.full((len(boxes), 5, 2), -1)
        lines.append(f"# {name}")
        for box, face_landmarks in zip(boxes, landmarks, strict=True):
            lines.append(" ".join(map(str, [*convert_to_xywh(box), *np.c_[face_landmarks, [0] * 5].ravel(), 0.5])))
    return write_text(root / "label.txt", "\n".join(lines))


WRITERS = {
    "coco": write_coco,
    "yolo": write_yolo,
    "voc": write_voc,
    "wider": write_wider,
    "retinaface": write_retinaface,
}
