import { createElement, formatTime, getElement, setCssVariables, trackPointer } from "./dom.js";
import { clamp, findFloorIndex } from "./editing.js";

const TICK_INTERVALS_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600];
const MIN_TICK_SPACING = 70;
const MIN_VISIBLE_FRAMES = 20;
const WHEEL_ZOOM_RATE = 0.003;

/** Return a timeline element that CSS positions over the inclusive frame range. */
export function createSpan(className, first, last, ...children) {
  return setCssVariables(createElement("span", { className }, ...children), { first, last });
}

/** The timeline's horizontal axis: visible frame range, ticks, playhead and scrubbing. */
export class Ruler {
  viewStart = 0;
  viewLength = 1;
  #panel = getElement("tracks");
  #ruler = getElement("ruler");
  #playheadIndex = null;

  constructor() {
    this.#ruler.addEventListener("pointerdown", (event) => this.startScrub(event));
    this.#panel.addEventListener("wheel", (event) => this.#handleWheel(event));
    new ResizeObserver(() => this.#renderTicks()).observe(this.#ruler);
  }

  attach(player) {
    this.player = player;
    this.#playheadIndex = null;
    this.#ruler.ariaValueMax = player.file.frame_count - 1;
    this.#setView(0, player.file.frame_count);
  }

  /** Return the index of the frame under the pointer. */
  getFrameAt({ clientX }) {
    const { left, width } = this.#ruler.getBoundingClientRect();
    const frame = Math.floor(this.viewStart + ((clientX - left) / width) * this.viewLength);
    return clamp(frame, 0, this.player.file.frame_count - 1);
  }

  startScrub(downEvent) {
    const seekToPointer = (event) => this.player.seek(this.getFrameAt(event));
    seekToPointer(downEvent);
    trackPointer(this.#panel, downEvent, seekToPointer);
  }

  /** Multiply the zoom by `factor`, keeping `anchorFrame` at its position. */
  zoomBy(factor, anchorFrame = this.player.targetIndex) {
    const frameCount = this.player.file.frame_count;
    const viewLength = clamp(this.viewLength / factor, MIN_VISIBLE_FRAMES, frameCount);
    this.#setView(anchorFrame - ((anchorFrame - this.viewStart) * viewLength) / this.viewLength, viewLength);
  }

  renderPlayhead() {
    const index = this.player.targetIndex;
    if (index === this.#playheadIndex) return;
    this.#playheadIndex = index;
    this.#ruler.ariaValueNow = index;
    setCssVariables(getElement("playhead"), { first: index, last: index });
    const isInView = this.viewStart <= index && index < this.viewStart + this.viewLength;
    if (!isInView) this.#setView(index - this.viewLength / 4, this.viewLength);
  }

  #handleWheel(event) {
    if (!this.player || this.player.file.frame_count === 1) return;
    if (event.ctrlKey || event.metaKey) {
      this.zoomBy(Math.exp(-event.deltaY * WHEEL_ZOOM_RATE), this.getFrameAt(event));
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      const fraction = (event.deltaX || event.deltaY) / this.#ruler.clientWidth;
      this.#setView(this.viewStart + fraction * this.viewLength, this.viewLength);
    } else {
      return;
    }
    event.preventDefault();
  }

  #setView(viewStart, viewLength) {
    this.viewStart = clamp(viewStart, 0, this.player.file.frame_count - viewLength);
    this.viewLength = viewLength;
    setCssVariables(this.#panel, { "view-start": this.viewStart, "view-length": viewLength });
    this.#renderTicks();
  }

  #renderTicks() {
    if (!this.player || !this.#ruler.clientWidth) return;
    const { frame_times: times, shot_starts: shotStarts } = this.player.file;
    const viewEnd = Math.min(Math.ceil(this.viewStart + this.viewLength), times.length) - 1;
    const startSeconds = times[Math.floor(this.viewStart)];
    const minInterval = ((times[viewEnd] - startSeconds) * MIN_TICK_SPACING) / this.#ruler.clientWidth;
    const interval = TICK_INTERVALS_SECONDS.find((candidate) => candidate >= minInterval) ?? minInterval;
    const marks = [];
    for (let step = Math.ceil(startSeconds / interval); step * interval <= times[viewEnd]; step++) {
      const frame = findFloorIndex(times.length, (index) => times[index], step * interval + 1e-6);
      marks.push(createSpan("tick", frame, frame, formatTime(step * interval, interval < 1 ? 1 : 0)));
    }
    for (const frame of shotStarts.filter((start) => this.viewStart < start && start <= viewEnd)) {
      marks.push(createSpan("shot-boundary", frame, frame));
    }
    this.#ruler.replaceChildren(...marks);
  }
}
