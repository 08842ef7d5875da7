import { createElement, formatCount, getElement } from "./dom.js";
import { createThumbnail } from "./thumbnails.js";
import { VirtualList } from "./virtual_list.js";

const ROW_HEIGHT = 58;

/** Return the reasons to check a file, most serious first. */
function describeWarnings(summary) {
  const warnings = [];
  if (summary.hidden_count + summary.visible_count === 0) warnings.push("No face found");
  if (summary.suggestion_count) warnings.push(formatCount(summary.suggestion_count, "suggestion"));
  if (summary.weak_count) warnings.push(`${summary.weak_count} weak`);
  if (summary.gap_count) warnings.push(formatCount(summary.gap_count, "gap"));
  return warnings;
}

export function describeCounts(summary) {
  const hidden = `${summary.hidden_count} hidden`;
  return summary.visible_count ? `${hidden} · ${summary.visible_count} visible` : hidden;
}

function describeStatus(summary) {
  if (summary.error) return { tone: "error", text: summary.is_changed ? "Changed since detection" : "Cannot be read" };
  if (summary.is_reviewed) return { tone: "reviewed", text: `Reviewed · ${describeCounts(summary)}` };
  const warnings = describeWarnings(summary);
  if (warnings.length) return { tone: "warning", text: warnings.join(" · ") };
  return { tone: "normal", text: describeCounts(summary) };
}

/** The sidebar. Its order is fixed when the page loads, so rows do not move during editing. */
export class FileList {
  #currentIndex = null;

  constructor(summaries, openFile) {
    this.summaries = summaries;
    this.openFile = openFile;
    this.sortedIndices = summaries.toSorted((a, b) => a.priority - b.priority).map((summary) => summary.index);
    this.list = new VirtualList(
      getElement("file-list"),
      ROW_HEIGHT,
      (index) => this.#createRow(index),
      (row, index) => this.#updateRow(row, index),
    );
    getElement("file-search").addEventListener("input", () => this.#applyFilter());
    this.#applyFilter();
    this.#renderProgress();
  }

  setCurrent(index) {
    this.#currentIndex = index;
    this.list.render();
    this.list.scrollToIndex(this.list.items.indexOf(index));
  }

  setSummary(summary) {
    if (this.summaries[summary.index].error) this.list.invalidate(); // the row gains a thumbnail
    this.summaries[summary.index] = summary;
    this.list.render();
    this.#renderProgress();
  }

  openFirstReadableFile() {
    this.openFile(this.sortedIndices.find((index) => !this.summaries[index].error) ?? this.sortedIndices[0]);
  }

  /** Open the file `offset` rows from the current one, if there is one. */
  openNeighbor(offset) {
    const index = this.list.items[this.list.items.indexOf(this.#currentIndex) + offset];
    if (index !== undefined) this.openFile(index);
  }

  #applyFilter() {
    const query = getElement("file-search").value.toLowerCase();
    this.list.setItems(this.sortedIndices.filter((index) => this.summaries[index].name.toLowerCase().includes(query)));
    getElement("file-list-empty").hidden = this.list.items.length > 0;
  }

  #renderProgress() {
    const reviewedCount = this.summaries.filter((summary) => summary.is_reviewed).length;
    const total = formatCount(this.summaries.length, "file");
    getElement("review-count").textContent = `${reviewedCount.toLocaleString("en")} of ${total} reviewed`;
    getElement("review-progress").value = reviewedCount / this.summaries.length;
  }

  #createRow(index) {
    const { name, error } = this.summaries[index];
    const thumbnail = error
      ? createElement("span", { className: "thumbnail" }, "!")
      : createThumbnail(`files/${index}/thumbnails/0`);
    const text = createElement(
      "span",
      { className: "row-text" },
      createElement("span", { className: "row-title" }, name.split(/[\\/]/).findLast(Boolean) ?? name),
      createElement("span", { className: "row-detail" }),
    );
    const onclick = () => this.openFile(index);
    return createElement("button", { className: "file-row", onclick }, thumbnail, text);
  }

  #updateRow(row, index) {
    const { tone, text } = describeStatus(this.summaries[index]);
    row.ariaCurrent = String(index === this.#currentIndex);
    row.dataset.tone = tone;
    row.title = `${this.summaries[index].name}\n${text}`;
    row.querySelector(".row-detail").textContent = text;
  }
}
