import { createElement } from "./dom.js";

const OVERSCAN_ROWS = 2;

/** A scrolling list or grid of equally sized items, of which only the visible ones are in the DOM. */
export class VirtualList {
  items = [];
  minColumnWidth = Infinity;
  #elements = new Map();
  #content = createElement("div", { className: "virtual-content" });

  /** `createItem(item)` returns an element, which is reused while `item` is identical. `updateItem` refreshes it. */
  constructor(container, rowHeight, createItem, updateItem) {
    Object.assign(this, { container, rowHeight, createItem, updateItem });
    container.append(this.#content);
    container.addEventListener("scroll", () => this.render());
    new ResizeObserver(() => this.render()).observe(container);
  }

  get #columnCount() {
    return Math.max(Math.floor(this.container.clientWidth / this.minColumnWidth), 1);
  }

  setItems(items) {
    this.items = items;
    this.render();
  }

  /** Make the next render create all elements again. */
  invalidate() {
    this.#content.replaceChildren();
    this.#elements.clear();
  }

  scrollToIndex(index) {
    if (index < 0) return;
    const top = Math.floor(index / this.#columnCount) * this.rowHeight;
    const minScrollTop = top + this.rowHeight - this.container.clientHeight;
    this.container.scrollTop = Math.min(Math.max(this.container.scrollTop, minScrollTop), top);
    this.render();
  }

  render() {
    const columnCount = this.#columnCount;
    this.#content.style.height = `${Math.ceil(this.items.length / columnCount) * this.rowHeight}px`;
    const { scrollTop, clientHeight } = this.container;
    const start = Math.max(Math.floor(scrollTop / this.rowHeight) - OVERSCAN_ROWS, 0) * columnCount;
    const end = (Math.ceil((scrollTop + clientHeight) / this.rowHeight) + OVERSCAN_ROWS) * columnCount;
    const elements = new Map();
    let previousElement = null;
    for (const [offset, item] of this.items.slice(start, end).entries()) {
      const index = start + offset;
      const element = this.#elements.get(item) ?? this.createItem(item);
      element.style.top = `${Math.floor(index / columnCount) * this.rowHeight}px`;
      element.style.left = `${((index % columnCount) * 100) / columnCount}%`;
      element.style.width = `${100 / columnCount}%`;
      element.style.height = `${this.rowHeight}px`;
      this.updateItem(element, item);
      // Inserting in list order keeps the tab order right.
      if (!element.isConnected) {
        if (previousElement) previousElement.after(element);
        else this.#content.prepend(element);
      }
      previousElement = element;
      elements.set(item, element);
    }
    for (const [item, element] of this.#elements) {
      if (!elements.has(item)) element.remove();
    }
    this.#elements = elements;
  }
}
