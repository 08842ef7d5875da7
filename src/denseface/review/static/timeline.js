import { createElement, formatCount, getElement, trackPointer } from "./dom.js";
import * as editing from "./editing.js";
import { createSpan, Ruler } from "./ruler.js";
import { createThumbnail } from "./thumbnails.js";
import { VirtualList } from "./virtual_list.js";

const ROW_HEIGHT = 44;
const MIN_CARD_WIDTH = 250;
const MAX_KEYFRAME_MARKS = 200;
const STATE_LABELS = { hidden: "Hidden", visible: "Visible", suggested: "Hide?" };
const STATE_ACTIONS = { hidden: "Keep this visible", visible: "Hide this", suggested: "Not masked. Hide this" };

/** Choose a detected frame near the middle of the track, preferring one that needs no further decoding. */
function chooseThumbnailFrame(track, videoKeyframes) {
  const first = editing.getFirstFrame(track);
  if (editing.isDrawn(track)) return first;
  const middle = editing.getMiddleFrame(first, editing.getLastFrame(track));
  const index = editing.findFloorIndex(videoKeyframes.length, (candidate) => videoKeyframes[candidate], middle);
  const findGap = (frame) => track.gaps?.find(([gapFirst, gapLast]) => gapFirst <= frame && frame <= gapLast);
  const isCentral = (frame) => Math.abs(frame - middle) <= (middle - first) / 2 && !findGap(frame);
  const gap = findGap(middle);
  return videoKeyframes.slice(index, index + 2).find(isCentral) ?? (gap ? Math.max(gap[0] - 1, first) : middle);
}

/** The track panel: one row with a lane for each track of a video, or a grid of cards for a still image. */
export class Timeline {
  ruler = new Ruler();
  #renderedSelection = null;
  #anchorId = null;
  #wasDragging = false;

  /** `revealTrack(track, frame)` shows a track in the viewer. */
  constructor(weakScore, revealTrack) {
    this.weakScore = weakScore;
    this.revealTrack = revealTrack;
    this.list = new VirtualList(
      getElement("track-list"),
      ROW_HEIGHT,
      (track) => this.#createRow(track),
      (row, track) => (row.ariaSelected = String(this.editor.selectedIds.has(track.track))),
    );
    const panel = getElement("tracks");
    const splitter = getElement("splitter");
    splitter.addEventListener("pointerdown", (downEvent) => {
      const startHeight = panel.offsetHeight;
      trackPointer(splitter, downEvent, ({ clientY }) => {
        panel.style.height = `${startHeight + downEvent.clientY - clientY}px`;
      });
    });
  }

  attach(editor, player) {
    this.editor = editor;
    this.player = player;
    this.list.minColumnWidth = editor.file.frame_count === 1 ? MIN_CARD_WIDTH : Infinity;
    this.list.setItems([]);
    this.ruler.attach(player);
  }

  render() {
    const { tracks, selectedIds, file } = this.editor;
    const isFiltered = getElement("filter-current").checked;
    const isListed = (track) => selectedIds.has(track.track) || editing.containsFrame(track, this.player.targetIndex);
    const listedTracks = isFiltered ? tracks.filter(isListed) : tracks;
    // Rows are recreated after a drag, because they keep their old thumbnail during it.
    if (this.#wasDragging && !this.editor.isDragging) this.list.invalidate();
    this.#wasDragging = this.editor.isDragging;
    this.list.setItems(listedTracks);
    if (selectedIds !== this.#renderedSelection && selectedIds.size === 1) {
      this.list.scrollToIndex(listedTracks.findIndex((track) => selectedIds.has(track.track)));
    }
    this.#renderedSelection = selectedIds;
    this.ruler.renderPlayhead();
    getElement("track-count").textContent = formatCount(tracks.length, file.frame_count === 1 ? "region" : "track");
    getElement("track-list-empty").hidden = listedTracks.length > 0;
    getElement("track-list-empty-title").textContent = tracks.length ? "No track on this frame" : "No face found";
  }

  /** Select the track `offset` rows from the selected one. */
  selectNeighbor(offset) {
    const index = this.list.items.findIndex((track) => this.editor.selectedIds.has(track.track));
    const track = this.list.items[index < 0 ? 0 : index + offset];
    if (track) this.#selectAndReveal(track);
  }

  #selectAndReveal(track) {
    const frame = this.player.targetIndex;
    const thumbnailFrame = chooseThumbnailFrame(track, this.editor.file.keyframe_indices);
    this.revealTrack(track, editing.containsFrame(track, frame) ? frame : thumbnailFrame);
  }

  #handleRowClick(event, track) {
    const trackIds = this.list.items.map((item) => item.track);
    if (event.shiftKey && trackIds.includes(this.#anchorId)) {
      const indices = [trackIds.indexOf(this.#anchorId), trackIds.indexOf(track.track)];
      return this.editor.selectTracks(trackIds.slice(Math.min(...indices), Math.max(...indices) + 1));
    }
    this.#anchorId = track.track;
    if (event.ctrlKey || event.metaKey) this.editor.toggleSelection(track.track);
    else this.#selectAndReveal(track);
  }

  #describeTrack(track) {
    if (editing.isDrawn(track)) return "Drawn";
    const score = track.score.toFixed(2);
    if (track.suggestion) return `Not masked · ${score}`;
    return track.score < this.weakScore ? `Weak · ${score}` : `Score ${score}`;
  }

  #createThumbnail(track) {
    const { file, history } = this.editor;
    // During a drag the committed track is shown, or each pointer move would request a thumbnail.
    const committedTrack = history.tracks.find((other) => other.track === track.track);
    if (!committedTrack) return createElement("span", { className: "thumbnail" });
    const frame = chooseThumbnailFrame(committedTrack, file.keyframe_indices);
    const box = editing.interpolateBox(committedTrack, frame).map(Math.round);
    return createThumbnail(`files/${file.summary.index}/thumbnails/${frame}?box=${box}`);
  }

  #createRow(track) {
    const state = editing.getTrackState(track);
    const title = `${editing.isDrawn(track) ? "Region" : "Face"} ${track.track}`;
    const label = createElement(
      "button",
      { className: "track-label", onclick: (event) => this.#handleRowClick(event, track) },
      this.#createThumbnail(track),
      createElement(
        "span",
        { className: "row-text" },
        createElement("span", { className: "row-title" }, title),
        createElement("span", { className: "row-detail" }, this.#describeTrack(track)),
      ),
    );
    const onclick = () => {
      const { tracks, selectedIds } = this.editor;
      const trackIds = selectedIds.has(track.track) ? selectedIds : new Set([track.track]);
      this.editor.commit(editing.updateTracks(tracks, trackIds, (other) => editing.setHidden(other, !track.hide)));
    };
    const toggleProperties = { className: "state-toggle", title: STATE_ACTIONS[state], onclick };
    const toggle = createElement("button", toggleProperties, STATE_LABELS[state]);
    const header = createElement("div", { className: "track-header" }, label, toggle);
    const row = createElement("div", { className: "track-row", role: "row" }, header, this.#createLane(track));
    Object.assign(row.dataset, { state, track: track.track });
    return row;
  }

  #createLane(track) {
    const handles = ["start", "end"].map((side) => {
      const onpointerdown = (event) => this.#startTrim(event, track, side);
      return createElement("span", { className: `trim-handle ${side}`, title: "Drag to trim", onpointerdown });
    });
    const bar = createSpan("bar", editing.getFirstFrame(track), editing.getLastFrame(track), ...handles);
    const gaps = (track.gaps ?? []).map(([first, last]) => createSpan("gap", first, last));
    const keyframes = track.boxes.length <= MAX_KEYFRAME_MARKS ? track.boxes : [];
    const marks = keyframes.map(({ frame }) => createSpan("keyframe", frame, frame));
    const onpointerdown = (event) => {
      this.editor.selectTracks([track.track]);
      this.ruler.startScrub(event);
    };
    return createElement("div", { className: "lane", onpointerdown }, bar, ...gaps, ...marks);
  }

  #startTrim(downEvent, track, side) {
    downEvent.stopPropagation();
    const { editor } = this;
    const { tracks } = editor;
    const first = editing.getFirstFrame(track);
    const last = editing.getLastFrame(track);
    const onMove = (event) => {
      const frame = this.ruler.getFrameAt(event);
      const range = side === "start" ? [Math.min(frame, last), last] : [first, Math.max(frame, first)];
      editor.setDraft(tracks.with(tracks.indexOf(track), editing.setFrameRange(track, ...range)));
      this.player.seek(range[side === "start" ? 0 : 1]);
    };
    trackPointer(getElement("tracks"), downEvent, onMove, (wasCancelled) => editor.finishDraft(wasCancelled));
  }
}
