"""Upgrading what format 1 stored: `card.json`, `run.json`, and the tensor keys of weights and checkpoints.

Files are upgraded in memory, on load. A model directory is never rewritten.
"""

from typing import Any

# Format 1 had one cascade architecture, and did not store it.
_CASCADE_ARCHITECTURE = {
    "proposal_stem_channels": 64,
    "proposal_channels": [32, 64, 96],
    "proposal_depths": [2, 3, 1],
    "neck_kernel_size": 1,
    "refinement_channels": [32, 64, 128],
    "refinement_depths": [1, 2, 1],
}

# A network's attribute in format 1 -> its path today. The parameter order, which indexes optimizer state, is the same.
TENSOR_KEY_RENAMES = {
    "fine": "backbone.c3",
    "middle": "backbone.c4",
    "coarse": "backbone.c5",
    "middle_merged": "neck.p4",
    "lateral": "neck.lateral",
    "fine_merged": "neck.p3",
    "fine_head": "head.p3",
    "middle_head": "head.p4",
    "body": "backbone",
    "score": "score_head",
    "pose": "pose_head",
    "points": "landmark_head",
    "first": "conv1",
    "second": "conv2",
    "sixth": "fc6",
    "seventh": "fc7",
    "eighth": "fc8",
}


def migrate_tensor_key(key: str) -> str:
    """Upgrade a key of the form `NETWORK.ATTRIBUTE...` or `optimiserN.INDEX.STATE`."""
    owner, _, path = key.partition(".")
    if owner.startswith("optimiser"):
        return f"optimizer{owner.removeprefix('optimiser')}.{path}"
    attribute, separator, remainder = path.partition(".")
    return f"{owner}.{TENSOR_KEY_RENAMES.get(attribute, attribute)}{separator}{remainder}"


def _flatten_origin(origin: dict[str, Any]) -> list[dict[str, Any]]:
    """Turn rounds that nest through `started_from` into a list, oldest first."""
    rounds = []
    while origin:
        training_round = dict(origin)
        origin = training_round.pop("started_from", {})
        if "data" in training_round:
            training_round["data"] = [
                {"images" if key == "photos" else key: value for key, value in dict(summary).items()}
                for summary in training_round["data"]
            ]
        rounds.append(training_round)
    return rounds[::-1]


def migrate_metadata(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the content of `card.json`."""
    is_cascade = stored["method"] == "default"
    return {
        "method": "cascade" if is_cascade else stored["method"],
        "threshold": stored["threshold"],
        "settings": stored["settings"],
        "architecture": _CASCADE_ARCHITECTURE if is_cascade else None,
        "provenance": _flatten_origin(stored["origin"]),
    }


def migrate_run_config(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the content of `run.json`."""
    return stored | {"unlabelled": []}
