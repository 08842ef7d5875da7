import { getElement, trackPointer } from "./dom.js";
import * as editing from "./editing.js";
import { convertToRectangle, listHandles, paintMask, paintOutline } from "./painting.js";

const FRAME_SIZES = [960, 1280, 1920, 3840, 7680];
const FIT_PADDING = 12;
const MAX_ZOOM = 32;
const WHEEL_ZOOM_RATE = 0.002;
const DRAG_THRESHOLD = 4;
const HANDLE_RADIUS = 6;
const ALL_EDGES = [0, 1, 2, 3];

const computeArea = ([left, top, right, bottom]) => (right - left) * (bottom - top);

/** The canvas: draws the frame with its masks, and turns pointer input into selection, boxes, zoom and pan. */
export class Viewer {
  showsMasks = true;
  #canvas = getElement("canvas");
  #zoom = 1;
  #center = [0.5, 0.5]; // as fractions of the frame's width and height

  constructor(maskConfig) {
    this.maskConfig = maskConfig;
    this.#canvas.addEventListener("pointerdown", (event) => this.#startDrag(event));
    this.#canvas.addEventListener("pointermove", (event) => this.#updateCursor(event));
    this.#canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    this.#canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY * WHEEL_ZOOM_RATE), [event.offsetX, event.offsetY]);
    });
    new ResizeObserver(() => this.render()).observe(this.#canvas);
  }

  attach(editor, player) {
    this.editor = editor;
    this.player = player;
    this.resetZoom();
  }

  resetZoom() {
    this.#zoom = 1;
    this.render();
  }

  /** Multiply the zoom by `factor`, keeping the canvas point `anchor` fixed. */
  zoomBy(factor, anchor = this.#canvasSize.map((size) => size / 2)) {
    if (!this.player?.frame) return;
    const anchorInFrame = this.#convertToFrame(anchor);
    this.#zoom = editing.clamp(this.#zoom * factor, 1, MAX_ZOOM);
    const movedAnchor = this.#convertToCanvas(anchorInFrame);
    this.#panBy(anchor[0] - movedAnchor[0], anchor[1] - movedAnchor[1]);
  }

  /** Pan so that `box`, in frame pixels, is in the middle of the canvas. */
  centerOnBox(box) {
    this.#center = this.#frameSize.map((size, axis) => (box[axis] + box[axis + 2]) / 2 / size);
    this.render();
  }

  get #canvasSize() {
    return [this.#canvas.clientWidth, this.#canvas.clientHeight];
  }

  get #frameSize() {
    const { width, height } = this.player.frame ?? this.editor.file;
    return [width, height];
  }

  /** Return the scale and offset that map frame pixels to canvas pixels. */
  #computeTransform() {
    const canvasSize = this.#canvasSize;
    const fitScales = this.#frameSize.map((size, axis) => Math.max(canvasSize[axis] - 2 * FIT_PADDING, 1) / size);
    const scale = this.#zoom * Math.min(...fitScales);
    const offset = this.#frameSize.map((size, axis) => canvasSize[axis] / 2 - this.#center[axis] * size * scale);
    return { scale, offset };
  }

  #convertToCanvas(coordinates, { scale, offset } = this.#computeTransform()) {
    return coordinates.map((value, axis) => value * scale + offset[axis % 2]);
  }

  #convertToFrame(point) {
    const { scale, offset } = this.#computeTransform();
    return point.map((value, axis) => editing.clamp((value - offset[axis]) / scale, 0, this.#frameSize[axis]));
  }

  #panBy(...deltas) {
    const { scale } = this.#computeTransform();
    this.#center = this.#center.map((center, axis) => center - deltas[axis] / scale / this.#frameSize[axis]);
    this.render();
  }

  #clampCenter() {
    const { scale } = this.#computeTransform();
    this.#center = this.#center.map((center, axis) => {
      const halfExtent = Math.min((this.#canvasSize[axis] / 2 - FIT_PADDING) / scale / this.#frameSize[axis], 0.5);
      return editing.clamp(center, halfExtent, 1 - halfExtent);
    });
  }

  /** List the tracks on this frame with their canvas boxes. A single selected track is listed on every frame. */
  #listOverlays() {
    const { index } = this.player.frame;
    const transform = this.#computeTransform();
    return this.editor.tracks.flatMap((track) => {
      const isSelected = this.editor.selectedIds.has(track.track);
      const hasHandles = isSelected && this.editor.selectedIds.size === 1;
      const isInactive = !editing.containsFrame(track, index);
      if (isInactive && !hasHandles) return [];
      const box = this.#convertToCanvas(editing.interpolateBox(track, index), transform);
      return [{ track, box, state: editing.getTrackState(track), isSelected, isInactive, hasHandles }];
    });
  }

  render() {
    const [width, height] = this.#canvasSize;
    this.#canvas.width = Math.round(width * devicePixelRatio);
    this.#canvas.height = Math.round(height * devicePixelRatio);
    if (!this.player || !width) return;
    this.#clampCenter();
    const { scale } = this.#computeTransform();
    const requiredSize = Math.max(...this.#frameSize) * Math.min(scale * devicePixelRatio, 1);
    this.player.setMaxSize(FRAME_SIZES.find((size) => size >= requiredSize) ?? FRAME_SIZES.at(-1));
    getElement("zoom-level").textContent = `${Math.round(scale * 100)}%`;
    if (!this.player.frame) return;

    const { bitmap } = this.player.frame;
    const context = this.#canvas.getContext("2d");
    const imageBox = this.#convertToCanvas([0, 0, ...this.#frameSize]);
    const overlays = this.#listOverlays();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.drawImage(bitmap, ...convertToRectangle(imageBox));
    context.save();
    context.beginPath();
    context.rect(...convertToRectangle(imageBox));
    context.clip();
    for (const overlay of this.showsMasks ? overlays : []) {
      if (overlay.track.hide && !overlay.isInactive) paintMask(context, bitmap, imageBox, overlay, this.maskConfig);
    }
    context.restore();
    for (const overlay of overlays) paintOutline(context, overlay.box, overlay);
  }

  /** Return the handle or box under the pointer as {track, edges, cursor}, or undefined. */
  #findTarget({ offsetX, offsetY }) {
    const overlays = this.#listOverlays();
    const selected = overlays.find((overlay) => overlay.hasHandles);
    const isUnderPointer = ({ x, y }) => Math.hypot(x - offsetX, y - offsetY) <= HANDLE_RADIUS;
    const handle = selected && listHandles(selected.box).find(isUnderPointer);
    if (handle) return { track: selected.track, edges: handle.edges, cursor: handle.cursor };
    // Prefer the selected box, then the smallest, so that a box inside another can be reached.
    const [overlay] = overlays
      .filter(({ box }) => box[0] <= offsetX && offsetX <= box[2] && box[1] <= offsetY && offsetY <= box[3])
      .sort((a, b) => b.hasHandles - a.hasHandles || computeArea(a.box) - computeArea(b.box));
    return overlay && { track: overlay.track, edges: ALL_EDGES, cursor: "move" };
  }

  #updateCursor(event) {
    if (!this.player?.frame || event.buttons) return;
    this.#canvas.style.cursor = (!event.shiftKey && this.#findTarget(event)?.cursor) || "crosshair";
  }

  #startDrag(downEvent) {
    if (!this.player?.frame) return;
    if (downEvent.button !== 0 || downEvent.altKey) {
      return trackPointer(this.#canvas, downEvent, (event) => this.#panBy(event.movementX, event.movementY));
    }
    this.player.pause();
    const { editor } = this;
    const target = this.#findTarget(downEvent);
    const buildDraft = this.#createDraftBuilder(downEvent, downEvent.shiftKey ? undefined : target);
    let isDragging = false;
    const onMove = (event) => {
      isDragging ||= Math.hypot(event.offsetX - downEvent.offsetX, event.offsetY - downEvent.offsetY) > DRAG_THRESHOLD;
      if (!isDragging) return;
      const { tracks, trackId } = buildDraft(this.#convertToFrame([event.offsetX, event.offsetY]));
      editor.selectedIds = new Set([trackId]);
      editor.setDraft(tracks);
    };
    trackPointer(this.#canvas, downEvent, onMove, (wasCancelled) => {
      if (isDragging) editor.finishDraft(wasCancelled);
      else if (!target) editor.selectTracks([]);
      else if (downEvent.shiftKey || downEvent.ctrlKey || downEvent.metaKey) editor.toggleSelection(target.track.track);
      else editor.selectTracks([target.track.track]);
    });
  }

  /** Return a function from the pointer's frame position to the edited tracks: `target` moved, or a new track. */
  #createDraftBuilder(downEvent, target) {
    const start = this.#convertToFrame([downEvent.offsetX, downEvent.offsetY]);
    const { tracks, file } = this.editor;
    const frame = this.player.frame.index;
    return (end) => {
      if (!target) {
        const lastFrame = editing.getShotEnd(file.shot_starts, file.frame_count, frame);
        const draftTracks = editing.addTrack(tracks, [...start, ...end], frame, lastFrame);
        return { tracks: draftTracks, trackId: draftTracks.at(-1).track };
      }
      const { track, edges } = target;
      const box = editing.moveEdges(editing.interpolateBox(track, frame), edges, end[0] - start[0], end[1] - start[1]);
      return {
        tracks: tracks.with(tracks.indexOf(track), editing.setKeyframe(track, frame, box)),
        trackId: track.track,
      };
    };
  }
}
