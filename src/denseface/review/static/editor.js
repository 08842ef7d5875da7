import { requestJson } from "./api.js";
import { diffTracks } from "./editing.js";
import { TrackHistory } from "./history.js";

const RETRY_DELAY_MS = 2000;
const HTTP_CONFLICT = 409;

/** One file's tracks, selection and autosave. Dispatches "change" after edits and "save" when the save state changes. */
export class Editor extends EventTarget {
  selectedIds = new Set();
  saveError = null;
  #draftTracks = null;
  #saved;
  #savePromise = null;

  /** `file` is the response of GET api/files/{index}. */
  constructor(file) {
    super();
    this.file = file;
    this.summary = file.summary;
    this.isReviewed = file.summary.is_reviewed;
    this.history = new TrackHistory(file.tracks);
    this.#saved = { tracks: file.tracks, isReviewed: this.isReviewed, revision: file.revision };
  }

  /** The tracks to draw: during a drag, those of the uncommitted draft. */
  get tracks() {
    return this.#draftTracks ?? this.history.tracks;
  }

  get isDragging() {
    return this.#draftTracks !== null;
  }

  get selectedTracks() {
    return this.tracks.filter((track) => this.selectedIds.has(track.track));
  }

  get isSaved() {
    const isCurrent = this.#saved.tracks === this.history.tracks && this.#saved.isReviewed === this.isReviewed;
    return isCurrent && !this.#savePromise;
  }

  selectTracks(trackIds) {
    this.selectedIds = new Set(trackIds);
    this.dispatchEvent(new Event("change"));
  }

  toggleSelection(trackId) {
    this.selectTracks(this.selectedIds.symmetricDifference(new Set([trackId])));
  }

  setDraft(tracks) {
    this.#draftTracks = tracks;
    this.dispatchEvent(new Event("change"));
  }

  finishDraft(wasCancelled) {
    this.commit(wasCancelled ? this.history.tracks : this.tracks);
  }

  commit(tracks) {
    this.history.commit(tracks);
    this.#publishEdit();
  }

  undo() {
    this.history.undo();
    this.#publishEdit();
  }

  redo() {
    this.history.redo();
    this.#publishEdit();
  }

  setReviewed(isReviewed) {
    this.isReviewed = isReviewed;
    this.#publishEdit();
  }

  #publishEdit() {
    this.#draftTracks = null;
    this.selectTracks(this.selectedTracks.map((track) => track.track));
    this.save();
  }

  /** Send unsaved edits, one request at a time. Resolves when all are saved or `saveError` is set. */
  async save() {
    if (this.isSaved) {
      this.saveError = null;
    } else {
      this.#savePromise ??= this.#sendChanges().finally(() => (this.#savePromise = null));
      this.dispatchEvent(new Event("save"));
      await this.#savePromise;
      if (!this.saveError) return this.save();
    }
    this.dispatchEvent(new Event("save"));
  }

  async #sendChanges() {
    const tracks = this.history.tracks;
    const isReviewed = this.isReviewed;
    const body = { ...diffTracks(this.#saved.tracks, tracks), is_reviewed: isReviewed, revision: this.#saved.revision };
    try {
      const { revision, summary } = await requestJson(`files/${this.summary.index}`, "PATCH", body);
      this.#saved = { tracks, isReviewed, revision };
      this.summary = summary;
      this.saveError = null;
    } catch (error) {
      this.saveError = error;
      if (error.status !== HTTP_CONFLICT) setTimeout(() => this.save(), RETRY_DELAY_MS);
    }
  }
}
