import { diffTracks } from "./editing.js";

const MAX_UNDO_STEPS = 500;

/** The undo and redo stacks of one file's tracks. Snapshots share their unchanged tracks. */
export class TrackHistory {
  #undoStack = [];
  #redoStack = [];

  constructor(tracks) {
    this.tracks = tracks;
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  get canRedo() {
    return this.#redoStack.length > 0;
  }

  /** Make `tracks` current. An edit that changes nothing adds no undo step. */
  commit(tracks) {
    const { changed, deleted } = diffTracks(this.tracks, tracks);
    if (changed.length + deleted.length === 0) return;
    this.#undoStack = [...this.#undoStack, this.tracks].slice(-MAX_UNDO_STEPS);
    this.#redoStack = [];
    this.tracks = tracks;
  }

  undo() {
    if (!this.canUndo) return;
    this.#redoStack.push(this.tracks);
    this.tracks = this.#undoStack.pop();
  }

  redo() {
    if (!this.canRedo) return;
    this.#undoStack.push(this.tracks);
    this.tracks = this.#redoStack.pop();
  }
}
