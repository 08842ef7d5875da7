import assert from "node:assert/strict";
import { test } from "node:test";

import { formatTime } from "../../src/denseface/review/static/dom.js";
import * as editing from "../../src/denseface/review/static/editing.js";
import { TrackHistory } from "../../src/denseface/review/static/history.js";

function freezeDeeply(value) {
  Object.values(value)
    .filter((item) => typeof item === "object")
    .forEach(freezeDeeply);
  return Object.freeze(value);
}

// Frozen, so that a function that mutates its argument throws.
const FACE = freezeDeeply({
  track: 1,
  hide: true,
  score: 0.9,
  gaps: [[14, 18]],
  boxes: [
    { frame: 10, box: [0, 0, 20, 20] },
    { frame: 20, box: [100, 10, 130, 40] },
    { frame: 30, box: [100, 60, 130, 90] },
  ],
});
const SUGGESTION = freezeDeeply({
  track: 4,
  hide: false,
  score: 0.3,
  suggestion: true,
  boxes: [{ frame: 5, box: [1, 2, 3, 4] }],
});
const TRACKS = Object.freeze([FACE, SUGGESTION]);

const listFrames = (track) => track.boxes.map(({ frame }) => frame);

test("interpolateBox is linear between keyframes and constant outside them", () => {
  assert.deepEqual(editing.interpolateBox(FACE, 15), [50, 5, 75, 30]);
  assert.deepEqual(editing.interpolateBox(FACE, 20), [100, 10, 130, 40]);
  assert.deepEqual(editing.interpolateBox(FACE, 0), [0, 0, 20, 20]);
  assert.deepEqual(editing.interpolateBox(FACE, 99), [100, 60, 130, 90]);
});

test("addTrack orders the corners and uses an unused id", () => {
  const box = [10, 20, 30.1, 40];
  const expected = {
    track: 5,
    hide: true,
    boxes: [
      { frame: 3, box },
      { frame: 8, box },
    ],
  };
  assert.deepEqual(editing.addTrack(TRACKS, [30.06, 40, 10, 20], 3, 8), [...TRACKS, expected]);
  assert.deepEqual(listFrames(editing.addTrack([], box, 0, 0)[0]), [0]);
});

test("moveEdges moves only the given edges and never collapses or inverts a box", () => {
  assert.deepEqual(editing.moveEdges([10, 10, 20, 20], [0, 1, 2, 3], 5, -5), [15, 5, 25, 15]);
  assert.deepEqual(editing.moveEdges([10, 10, 20, 20], [2], -15, 7), [5, 10, 10, 20]);
  assert.deepEqual(editing.moveEdges([10, 10, 20, 20], [3], 0, -10), [10, 10, 20, 12]);
});

test("setKeyframe inserts, replaces and extends", () => {
  const box = [1, 1, 9, 9];
  assert.deepEqual(listFrames(editing.setKeyframe(FACE, 15, box)), [10, 15, 20, 30]);
  assert.deepEqual(editing.setKeyframe(FACE, 20, box).boxes, FACE.boxes.with(1, { frame: 20, box }));
  assert.deepEqual(listFrames(editing.setKeyframe(FACE, 2, box)), [2, 10, 20, 30]);
  assert.deepEqual(listFrames(editing.setKeyframe(FACE, 40, box)), [10, 20, 30, 40]);
});

test("a drawn track holds its latest box until its end", () => {
  const [drawn] = editing.addTrack([], [0, 0, 10, 10], 0, 100);
  const moved = editing.setKeyframe(drawn, 10, [50, 0, 60, 10]);
  assert.deepEqual(editing.interpolateBox(moved, 5), [25, 0, 35, 10]);
  assert.deepEqual(editing.interpolateBox(moved, 100), [50, 0, 60, 10]);
  const corrected = editing.setKeyframe(moved, 5, [20, 5, 30, 15]);
  assert.deepEqual(corrected.boxes.slice(2), moved.boxes.slice(1));
});

test("a last keyframe that was placed explicitly stays in place", () => {
  const [drawn] = editing.addTrack([], [0, 0, 10, 10], 0, 100);
  const withEnd = editing.setKeyframe(drawn, 100, [80, 0, 90, 10]);
  assert.deepEqual(editing.setKeyframe(withEnd, 50, [0, 50, 10, 60]).boxes.at(-1).box, [80, 0, 90, 10]);
});

test("setFrameRange trims at the interpolated box and clips gaps", () => {
  const trimmed = editing.setFrameRange(FACE, 15, 20);
  assert.deepEqual(trimmed.boxes, [{ frame: 15, box: [50, 5, 75, 30] }, FACE.boxes[1]]);
  assert.deepEqual(trimmed.gaps, [[15, 18]]);
  assert.deepEqual(editing.setFrameRange(FACE, 25, 25).gaps, []);
  assert.deepEqual(listFrames(editing.setFrameRange(FACE, 25, 25)), [25]);
});

test("setFrameRange extends by holding the nearest box, and ignores an empty range", () => {
  assert.deepEqual(editing.setFrameRange(FACE, 0, 30).boxes, [{ frame: 0, box: [0, 0, 20, 20] }, ...FACE.boxes]);
  assert.equal(editing.setFrameRange(FACE, 31, 30), FACE);
});

test("splitting at any frame keeps every frame's box, in exactly one track", () => {
  for (let splitFrame = 11; splitFrame <= 30; splitFrame++) {
    const tracks = editing.splitTracks(TRACKS, new Set([1]), splitFrame);
    assert.deepEqual(
      tracks.map(({ track }) => track),
      [1, 5, 4],
    );
    assert.equal(editing.getFirstFrame(tracks[1]), splitFrame);
    for (let frame = 10; frame <= 30; frame++) {
      const covering = tracks.filter((track) => editing.containsFrame(track, frame));
      assert.equal(covering.length, 1);
      assert.deepEqual(
        editing.interpolateBox(covering[0], frame).map(Math.round),
        editing.interpolateBox(FACE, frame).map(Math.round),
      );
    }
  }
});

test("splitting at a track's first frame or outside it changes nothing", () => {
  for (const frame of [0, 10, 31]) assert.deepEqual(editing.splitTracks(TRACKS, new Set([1]), frame), TRACKS);
});

test("toggling a mixed selection hides all of it, and accepts suggestions", () => {
  const trackIds = new Set([1, 4]);
  const hidden = editing.toggleTracks(TRACKS, trackIds);
  assert.deepEqual(hidden.map(editing.getTrackState), ["hidden", "hidden"]);
  assert.deepEqual(editing.toggleTracks(hidden, trackIds).map(editing.getTrackState), ["visible", "visible"]);
});

test("diffTracks lists only changed and deleted tracks", () => {
  const edited = editing.deleteTracks(editing.splitTracks(TRACKS, new Set([1]), 20), new Set([1]));
  assert.deepEqual(editing.diffTracks(TRACKS, edited), { changed: [edited[0]], deleted: [1] });
});

test("getShotEnd returns the frame before the next shot", () => {
  assert.deepEqual(
    [0, 9, 10, 25].map((frame) => editing.getShotEnd([10, 20], 30, frame)),
    [9, 9, 19, 29],
  );
});

test("warnings are visited in order of frame, wrapping around", () => {
  const warnings = editing.listWarnings(TRACKS, 0.95, 5);
  assert.deepEqual(warnings, [
    { trackId: 4, frame: 5 },
    { trackId: 1, frame: 16 },
    { trackId: 1, frame: 20 },
  ]);
  assert.equal(editing.findNextWarning(warnings, 5, -1), warnings[0]);
  assert.equal(editing.findNextWarning(warnings, 5, 4), warnings[1]);
  assert.equal(editing.findNextWarning(warnings, 20, 1), warnings[0]);
  assert.deepEqual(editing.listWarnings([FACE], 0.5, 6), []);
  assert.deepEqual(editing.listWarnings([editing.setHidden(FACE, false)], 0.95, 5), []);
});

test("undo and redo restore snapshots, and a new edit clears the redo stack", () => {
  const history = new TrackHistory(TRACKS);
  history.commit([FACE]);
  history.commit([]);
  history.undo();
  history.undo();
  history.undo();
  assert.equal(history.tracks, TRACKS);
  history.redo();
  assert.deepEqual(history.tracks, [FACE]);
  history.commit([SUGGESTION]);
  assert.equal(history.canRedo, false);
});

test("an edit that changes nothing adds no undo step", () => {
  const history = new TrackHistory(TRACKS);
  history.commit(editing.updateTracks(TRACKS, new Set([1]), (track) => editing.setHidden(track, true)));
  assert.equal(history.canUndo, false);
});

test("formatTime carries rounding into the minutes", () => {
  assert.deepEqual([formatTime(5.5), formatTime(59.999), formatTime(600, 0)], ["0:05.50", "1:00.00", "10:00"]);
});
