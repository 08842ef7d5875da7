import { requestJson } from "./api.js";
import { bindCommands, updateCommandButtons } from "./commands.js";
import { formatTime, getElement } from "./dom.js";
import { interpolateBox } from "./editing.js";
import { Editor } from "./editor.js";
import { ExportDialog } from "./export_dialog.js";
import { describeCounts, FileList } from "./file_list.js";
import { Player } from "./player.js";
import { Timeline } from "./timeline.js";
import { Viewer } from "./viewer.js";

/** Show `title` and `text` in place of the frame. Without arguments, remove the message. */
export function showMessage(title = "", text = "", canRedetect = false) {
  getElement("message").hidden = !title;
  getElement("message-title").textContent = title;
  getElement("message-text").textContent = text;
  getElement("redetect").hidden = !canRedetect;
}

/** Connects the file list, viewer and timeline to the open file's editor and player. */
export class Workspace {
  editor = null;
  player = null;
  #fileIndex = null;
  // Editors of edited files are kept, for their undo history and pending saves.
  #editors = new Map();
  #isRenderScheduled = false;

  constructor(project) {
    this.project = project;
    this.fileList = new FileList(project.files, (index) => this.openFile(index));
    this.viewer = new Viewer(project.mask);
    this.timeline = new Timeline(project.weak_score, (track, frame) => this.revealTrack(track, frame));
    new ExportDialog(project, () => this.#saveAll());
    bindCommands(this);
    getElement("save-status").title = project.mask_file;
    getElement("filter-current").addEventListener("change", () => this.render());
    getElement("redetect").addEventListener("click", () => this.#redetectFile());
    addEventListener("beforeunload", (event) => {
      if (this.#listUnsavedEditors().length) event.preventDefault();
    });
  }

  /** The index of the displayed frame, to which edits apply. */
  get frameIndex() {
    return this.player.frame?.index ?? 0;
  }

  async openFile(index) {
    this.#closeFile();
    this.#fileIndex = index;
    this.fileList.setCurrent(index);
    const { name, error, is_changed: isChanged } = this.project.files[index];
    getElement("file-name").textContent = name;
    getElement("file-name").title = name;
    getElement("file-detail").textContent = "";
    if (error) return this.#showFileError(error, isChanged);
    try {
      const editor = this.#editors.get(index) ?? this.#createEditor(await requestJson(`files/${index}`));
      if (index === this.#fileIndex && !this.editor) this.#attachEditor(editor);
    } catch (requestError) {
      if (index === this.#fileIndex) this.#showFileError(requestError.message, false);
    }
  }

  revealTrack(track, frame) {
    this.editor.selectTracks([track.track]);
    this.player.seek(frame);
    this.viewer.centerOnBox(interpolateBox(track, frame));
  }

  /** Render at the next animation frame. */
  render() {
    if (this.#isRenderScheduled) return;
    this.#isRenderScheduled = true;
    requestAnimationFrame(() => {
      this.#isRenderScheduled = false;
      updateCommandButtons(this);
      this.viewer.render();
      if (this.editor) this.#renderFile();
    });
  }

  #closeFile() {
    this.player?.close();
    const { editor } = this;
    if (editor?.isSaved && !editor.history.canUndo && !editor.history.canRedo) this.#editors.delete(this.#fileIndex);
    this.editor = null;
    this.player = null;
    this.viewer.attach(null, null);
    getElement("main").dataset.status = "loading";
    showMessage();
    this.render();
  }

  #createEditor(file) {
    const editor = new Editor(file);
    editor.addEventListener("change", () => this.render());
    editor.addEventListener("save", () => {
      this.fileList.setSummary(editor.summary);
      this.#renderSaveStatus();
      this.render();
    });
    return editor;
  }

  #attachEditor(editor) {
    this.#editors.set(this.#fileIndex, editor);
    this.editor = editor;
    this.player = new Player(editor.file);
    this.player.addEventListener("change", () => this.render());
    getElement("main").dataset.layout = editor.file.frame_count > 1 ? "video" : "image";
    getElement("main").dataset.timed = editor.file.has_timing;
    this.timeline.attach(editor, this.player);
    this.viewer.attach(editor, this.player);
    this.render();
  }

  #showFileError(message, isChanged) {
    getElement("main").dataset.status = "error";
    showMessage(isChanged ? "This file has changed" : "This file cannot be opened", message, isChanged);
  }

  async #redetectFile() {
    const index = this.#fileIndex;
    showMessage("Detecting faces…", "The new masks will replace the old ones for this file.");
    try {
      this.fileList.setSummary(await requestJson(`files/${index}/detection`, "POST"));
      if (index === this.#fileIndex) this.openFile(index);
    } catch (error) {
      if (index === this.#fileIndex) this.#showFileError(error.message, true);
    }
  }

  #listUnsavedEditors() {
    return [...this.#editors.values()].filter((editor) => !editor.isSaved);
  }

  #findSaveError() {
    return this.#listUnsavedEditors().find((editor) => editor.saveError)?.saveError;
  }

  async #saveAll() {
    this.player?.pause();
    await Promise.all(this.#listUnsavedEditors().map((editor) => editor.save()));
    const error = this.#findSaveError();
    if (error) throw new Error(`Some edits are not saved. ${error.message}`);
  }

  #renderSaveStatus() {
    const error = this.#findSaveError();
    const isSaving = this.#listUnsavedEditors().length > 0;
    const status = getElement("save-status");
    status.dataset.tone = error ? "error" : isSaving ? "normal" : "reviewed";
    status.textContent = error ? "Not saved" : isSaving ? "Saving…" : "All edits saved";
    getElement("save-error").hidden = !error;
    getElement("save-error").textContent = error ? `Your last edits are not saved. ${error.message}` : "";
  }

  #renderFile() {
    const { editor, player, frameIndex } = this;
    const { width, height, frame_count: frameCount, frame_times: times } = editor.file;
    const selectedTracks = editor.selectedTracks;
    const willHide = selectedTracks.length === 0 || selectedTracks.some((track) => !track.hide);
    this.timeline.render();
    showMessage(player.error ? "This frame cannot be shown" : "", player.error?.message);
    getElement("main").dataset.status = player.isSeeking ? "loading" : "ready";
    getElement("canvas").dataset.frame = player.frame?.index ?? "";
    getElement("file-detail").textContent = `${width} × ${height} · ${describeCounts(editor.summary)}`;
    getElement("time").textContent = formatTime(times[frameIndex]);
    getElement("frame-position").textContent = `frame ${frameIndex} / ${frameCount - 1}`;
    getElement("play").ariaPressed = String(player.isPlaying);
    getElement("preview").ariaPressed = String(this.viewer.showsMasks);
    getElement("review").ariaPressed = String(editor.isReviewed);
    getElement("review-label").textContent = editor.isReviewed ? "Reviewed" : "Mark reviewed";
    getElement("toggle").textContent = willHide ? "Hide" : "Keep visible";
    getElement("selection-count").textContent = selectedTracks.length ? `${selectedTracks.length} selected` : "";
  }
}
