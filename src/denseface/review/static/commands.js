// Every action of the workspace, once: buttons, keyboard shortcuts and the shortcut dialog all use this table.

import { createElement, getElement } from "./dom.js";
import * as editing from "./editing.js";

const LONG_STEP_FRAMES = 10;
const ZOOM_STEP = 1.5;
const IS_APPLE = /Mac|iPhone|iPad/.test(navigator.platform);
const KEY_LABELS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Mod: IS_APPLE ? "⌘" : "Ctrl" };

const hasFile = ({ editor }) => Boolean(editor);
const hasFrames = ({ editor }) => editor?.file.frame_count > 1;
const hasSelection = ({ editor }) => editor?.selectedIds.size > 0;
const canTrim = (workspace) => hasFrames(workspace) && hasSelection(workspace) && !workspace.player.isSeeking;
const listWarnings = ({ editor, project }) =>
  editing.listWarnings(editor.tracks, project.weak_score, project.min_gap_frames);
const stepBy =
  (offset) =>
  ({ player }) =>
    player.seek(player.targetIndex + offset);

function updateSelected(editor, updateTrack) {
  editor.commit(editing.updateTracks(editor.tracks, editor.selectedIds, updateTrack));
}

function setTrackStart({ editor, frameIndex }) {
  updateSelected(editor, (track) => editing.setFrameRange(track, frameIndex, editing.getLastFrame(track)));
}

function setTrackEnd({ editor, frameIndex }) {
  updateSelected(editor, (track) => editing.setFrameRange(track, editing.getFirstFrame(track), frameIndex));
}

function splitSelected({ editor, frameIndex }) {
  const oldTrackIds = new Set(editor.tracks.map((track) => track.track));
  editor.commit(editing.splitTracks(editor.tracks, editor.selectedIds, frameIndex));
  editor.selectTracks(editor.tracks.map((track) => track.track).filter((trackId) => !oldTrackIds.has(trackId)));
}

function revealNextWarning(workspace) {
  const { editor, player } = workspace;
  const [selectedId = -1] = editor.selectedIds;
  const { trackId, frame } = editing.findNextWarning(listWarnings(workspace), player.targetIndex, selectedId);
  workspace.revealTrack(
    editor.tracks.find((track) => track.track === trackId),
    frame,
  );
}

function toggleReviewed({ editor, fileList }) {
  editor.setReviewed(!editor.isReviewed);
  if (editor.isReviewed) fileList.openNeighbor(1);
}

function toggleMaskPreview(workspace) {
  workspace.viewer.showsMasks = !workspace.viewer.showsMasks;
  workspace.render();
}

const defineCommand = (label, keys, isEnabled, run) => ({ label, keys, isEnabled, run });

const COMMAND_GROUPS = {
  Playback: {
    play: defineCommand("Play or pause", ["Space"], hasFrames, ({ player }) => player.togglePlayback()),
    previousFrame: defineCommand("Previous frame", ["ArrowLeft"], hasFrames, stepBy(-1)),
    nextFrame: defineCommand("Next frame", ["ArrowRight"], hasFrames, stepBy(1)),
    stepBack: defineCommand("10 frames back", ["Shift+ArrowLeft"], hasFrames, stepBy(-LONG_STEP_FRAMES)),
    stepForward: defineCommand("10 frames forward", ["Shift+ArrowRight"], hasFrames, stepBy(LONG_STEP_FRAMES)),
    firstFrame: defineCommand("First frame", ["Home"], hasFrames, stepBy(-Infinity)),
    lastFrame: defineCommand("Last frame", ["End"], hasFrames, stepBy(Infinity)),
    nextWarning: defineCommand(
      "Next suggestion, weak face or gap",
      ["N"],
      (workspace) => hasFile(workspace) && listWarnings(workspace).length > 0,
      revealNextWarning,
    ),
  },
  Editing: {
    toggle: defineCommand("Hide or keep visible", ["H"], hasSelection, ({ editor }) =>
      editor.commit(editing.toggleTracks(editor.tracks, editor.selectedIds)),
    ),
    trimStart: defineCommand("Start track at this frame", ["I", "["], canTrim, setTrackStart),
    trimEnd: defineCommand("End track at this frame", ["O", "]"], canTrim, setTrackEnd),
    split: defineCommand(
      "Split track at this frame",
      ["S"],
      (workspace) =>
        canTrim(workspace) &&
        workspace.editor.selectedTracks.some((track) => editing.canSplitTrack(track, workspace.frameIndex)),
      splitSelected,
    ),
    delete: defineCommand("Delete", ["Delete", "Backspace"], hasSelection, ({ editor }) =>
      editor.commit(editing.deleteTracks(editor.tracks, editor.selectedIds)),
    ),
    undo: defineCommand(
      "Undo",
      ["Mod+Z"],
      ({ editor }) => editor?.history.canUndo,
      ({ editor }) => editor.undo(),
    ),
    redo: defineCommand(
      "Redo",
      ["Mod+Shift+Z", "Mod+Y"],
      ({ editor }) => editor?.history.canRedo,
      ({ editor }) => editor.redo(),
    ),
  },
  Selection: {
    previousTrack: defineCommand("Previous track", ["ArrowUp"], hasFile, ({ timeline }) => timeline.selectNeighbor(-1)),
    nextTrack: defineCommand("Next track", ["ArrowDown"], hasFile, ({ timeline }) => timeline.selectNeighbor(1)),
    selectAll: defineCommand("Select all listed tracks", ["Mod+A"], hasFile, ({ editor, timeline }) =>
      editor.selectTracks(timeline.list.items.map((track) => track.track)),
    ),
    deselect: defineCommand("Clear selection", ["Escape"], hasSelection, ({ editor }) => editor.selectTracks([])),
    previousFile: defineCommand(
      "Previous file",
      ["K", "PageUp"],
      () => true,
      ({ fileList }) => fileList.openNeighbor(-1),
    ),
    nextFile: defineCommand(
      "Next file",
      ["J", "PageDown"],
      () => true,
      ({ fileList }) => fileList.openNeighbor(1),
    ),
    review: defineCommand("Mark reviewed, open next file", ["R"], hasFile, toggleReviewed),
  },
  View: {
    preview: defineCommand("Show masks or the original", ["M"], hasFile, toggleMaskPreview),
    zoomIn: defineCommand("Zoom in", ["+", "="], hasFile, ({ viewer }) => viewer.zoomBy(ZOOM_STEP)),
    zoomOut: defineCommand("Zoom out", ["-"], hasFile, ({ viewer }) => viewer.zoomBy(1 / ZOOM_STEP)),
    zoomToFit: defineCommand("Zoom to fit", ["0"], hasFile, ({ viewer }) => viewer.resetZoom()),
    timelineIn: defineCommand("Zoom timeline in", ["."], hasFrames, ({ timeline }) => timeline.ruler.zoomBy(2)),
    timelineOut: defineCommand("Zoom timeline out", [","], hasFrames, ({ timeline }) => timeline.ruler.zoomBy(1 / 2)),
    help: defineCommand(
      "Keyboard shortcuts",
      ["?"],
      () => true,
      () => getElement("help-dialog").showModal(),
    ),
  },
};
const COMMANDS = Object.assign({}, ...Object.values(COMMAND_GROUPS));

/** Return the event's key combination in the table's notation, such as "Mod+Shift+Z". */
function describeKeyEvent({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  // Shift and AltGr are part of typing a symbol on many layouts, so they do not count as modifiers there.
  const isSymbol = /^[^a-z ]$/i.test(key);
  const modifiers = [];
  if (metaKey || (ctrlKey && !altKey)) modifiers.push("Mod");
  if (altKey && !isSymbol) modifiers.push("Alt");
  if (shiftKey && !isSymbol) modifiers.push("Shift");
  const keyName = key === " " ? "Space" : key[0].toUpperCase() + key.slice(1);
  return [...modifiers, keyName].join("+");
}

const formatShortcut = (shortcut) => shortcut.replace(/\w+/g, (name) => KEY_LABELS[name] ?? name);
const listCommandButtons = () => document.querySelectorAll("[data-command]");

function renderShortcutTable() {
  for (const [title, commands] of Object.entries(COMMAND_GROUPS)) {
    const rows = Object.values(commands).flatMap(({ label, keys }) => [
      createElement("dt", {}, label),
      createElement("dd", {}, createElement("kbd", {}, formatShortcut(keys[0]))),
    ]);
    const heading = createElement("h3", {}, title);
    getElement("shortcuts").append(createElement("section", {}, heading, createElement("dl", {}, ...rows)));
  }
}

export function bindCommands(workspace) {
  for (const button of listCommandButtons()) {
    const { label, keys, run } = COMMANDS[button.dataset.command];
    button.title = `${label} (${formatShortcut(keys[0])})`;
    if (!button.textContent.trim()) button.ariaLabel = label;
    button.addEventListener("click", () => run(workspace));
  }
  document.addEventListener("keydown", (event) => {
    if (event.target.matches("input[type=search]") || document.querySelector("dialog[open]")) return;
    const shortcut = describeKeyEvent(event);
    const command = Object.values(COMMANDS).find(({ keys }) => keys.includes(shortcut));
    if (!command) return;
    event.preventDefault();
    if (!workspace.editor?.isDragging && command.isEnabled(workspace)) command.run(workspace);
  });
  renderShortcutTable();
}

export function updateCommandButtons(workspace) {
  for (const button of listCommandButtons()) button.disabled = !COMMANDS[button.dataset.command].isEnabled(workspace);
}
