// DOM construction and text formatting. Strings become text nodes and are never parsed as HTML.

export const getElement = (id) => document.getElementById(id);

export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Set CSS custom properties: {first: 3} sets `--first`. */
export function setCssVariables(element, variables) {
  for (const [name, value] of Object.entries(variables)) element.style.setProperty(`--${name}`, value);
  return element;
}

/** Call `onMove` for each pointer move until release, then `onEnd(wasCancelled)`. */
export function trackPointer(element, downEvent, onMove, onEnd = () => {}) {
  const controller = new AbortController();
  const options = { signal: controller.signal };
  const finishDrag = (wasCancelled) => {
    controller.abort();
    onEnd(wasCancelled);
  };
  element.setPointerCapture(downEvent.pointerId);
  element.addEventListener("pointermove", onMove, options);
  element.addEventListener("pointerup", () => finishDrag(false), options);
  element.addEventListener("pointercancel", () => finishDrag(true), options);
}

export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Format seconds as m:ss with `decimalCount` decimals. */
export function formatTime(seconds, decimalCount = 2) {
  const roundedSeconds = Number(seconds.toFixed(decimalCount));
  const [whole, ...fraction] = (roundedSeconds % 60).toFixed(decimalCount).split(".");
  return [`${Math.floor(roundedSeconds / 60)}:${whole.padStart(2, "0")}`, ...fraction].join(".");
}
