import { requestBitmap } from "./api.js";
import { clamp, findFloorIndex } from "./editing.js";

// If decoding is slower than real time, playback slows down instead of skipping more frames than this.
const MAX_FRAME_STEP = 4;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Fetches one file's frames, one request at a time, and dispatches "change".
 * `frame` holds a bitmap together with its index, so masks are never drawn on another frame than their own.
 */
export class Player extends EventTarget {
  frame = null;
  error = null;
  targetIndex = 0;
  isPlaying = false;
  #maxSize = 0;
  #isLoading = false;
  #isClosed = false;
  #clockOrigin = 0;

  constructor(file) {
    super();
    this.file = file;
  }

  get isSeeking() {
    return !this.isPlaying && !this.error && this.frame?.index !== this.targetIndex;
  }

  /** Set the longer side, in pixels, of the bitmaps to fetch. */
  setMaxSize(maxSize) {
    if (maxSize === this.#maxSize) return;
    this.#maxSize = maxSize;
    this.#loadFrames();
  }

  seek(index) {
    this.isPlaying = false;
    this.targetIndex = clamp(index, 0, this.file.frame_count - 1);
    this.#loadFrames();
  }

  pause() {
    if (this.isPlaying) this.seek(this.frame?.index ?? this.targetIndex);
  }

  togglePlayback() {
    if (this.isPlaying) return this.pause();
    if (this.targetIndex === this.file.frame_count - 1) this.targetIndex = 0;
    this.isPlaying = true;
    this.#resetClock(this.targetIndex);
    this.#loadFrames();
  }

  close() {
    this.#isClosed = true;
    this.frame?.bitmap.close();
  }

  #resetClock(index) {
    this.#clockOrigin = performance.now() - 1000 * this.file.frame_times[index];
  }

  #advanceTarget() {
    const times = this.file.frame_times;
    const seconds = (performance.now() - this.#clockOrigin) / 1000;
    const dueIndex = findFloorIndex(times.length, (index) => times[index], seconds);
    this.targetIndex = clamp(dueIndex, this.frame.index + 1, this.frame.index + MAX_FRAME_STEP);
    if (dueIndex > this.targetIndex) this.#resetClock(this.targetIndex);
  }

  async #loadFrames() {
    this.error = null;
    this.dispatchEvent(new Event("change"));
    if (this.#isLoading || !this.#maxSize) return;
    this.#isLoading = true;
    try {
      while (!this.#isClosed) {
        if (this.frame?.index === this.targetIndex) {
          if (this.targetIndex === this.file.frame_count - 1) this.isPlaying = false;
          if (this.isPlaying) this.#advanceTarget();
          else if (this.frame.maxSize >= this.#maxSize) break;
        }
        await this.#loadFrame(this.targetIndex, this.#maxSize);
      }
    } catch (error) {
      this.error = error;
      this.isPlaying = false;
    }
    this.#isLoading = false;
    if (!this.#isClosed) this.dispatchEvent(new Event("change"));
  }

  async #loadFrame(index, maxSize) {
    const { bitmap, headers } = await requestBitmap(`files/${this.file.summary.index}/frames/${index}?size=${maxSize}`);
    if (this.isPlaying) await sleep(this.#clockOrigin + 1000 * this.file.frame_times[index] - performance.now());
    // After a pause, the displayed frame must not change under the pointer.
    const isObsolete = index !== this.targetIndex && this.frame?.index === this.targetIndex;
    if (this.#isClosed || isObsolete) return bitmap.close();
    this.frame?.bitmap.close();
    const width = Number(headers.get("Frame-Width"));
    const height = Number(headers.get("Frame-Height"));
    this.frame = { bitmap, index, maxSize, width, height };
    this.dispatchEvent(new Event("change"));
  }
}
