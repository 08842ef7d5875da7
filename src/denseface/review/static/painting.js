// Canvas drawing of masks and outlines. Boxes are [x1, y1, x2, y2] in CSS pixels of the canvas.

const STATE_COLORS = { hidden: "#6ea8ff", visible: "#4cd494", suggested: "#ffc14d" };
const HANDLE_SIZE = 7;
const MIN_HANDLE_DISTANCE = 22;
const MIN_SIDE_FOR_EDGE_HANDLES = 36;
const SAMPLE_SIZE = 24;

const padBox = ([left, top, right, bottom], x, y) => [left - x, top - y, right + x, bottom + y];

/** Return the bounds of the opaque part of the mask of `box`, which is `scale` times as large. */
function computeMaskBounds(box, { scale }) {
  return padBox(box, ((box[2] - box[0]) * (scale - 1)) / 2, ((box[3] - box[1]) * (scale - 1)) / 2);
}

/** Return the resize handles of `box` as {x, y, edges, cursor}; `edges` are the indices of the coordinates moved. */
export function listHandles(box) {
  // The handles of a small box lie outside it, so that it stays visible and can be grabbed.
  const paddingX = Math.max(MIN_HANDLE_DISTANCE - (box[2] - box[0]), 0) / 2;
  const paddingY = Math.max(MIN_HANDLE_DISTANCE - (box[3] - box[1]), 0) / 2;
  const [left, top, right, bottom] = padBox(box, paddingX, paddingY);
  const corners = [
    { x: left, y: top, edges: [0, 1], cursor: "nwse-resize" },
    { x: right, y: top, edges: [2, 1], cursor: "nesw-resize" },
    { x: left, y: bottom, edges: [0, 3], cursor: "nesw-resize" },
    { x: right, y: bottom, edges: [2, 3], cursor: "nwse-resize" },
  ];
  if (Math.min(right - left, bottom - top) < MIN_SIDE_FOR_EDGE_HANDLES) return corners;
  const centerX = (left + right) / 2;
  const centerY = (top + bottom) / 2;
  return [
    ...corners,
    { x: left, y: centerY, edges: [0], cursor: "ew-resize" },
    { x: right, y: centerY, edges: [2], cursor: "ew-resize" },
    { x: centerX, y: top, edges: [1], cursor: "ns-resize" },
    { x: centerX, y: bottom, edges: [3], cursor: "ns-resize" },
  ];
}

export const convertToRectangle = ([left, top, right, bottom]) => [left, top, right - left, bottom - top];

// Each track's latest color grid, so that a redraw of a crowd samples only the edited track.
const colorGrids = new WeakMap();
let sampleCanvas;

/** Return a bitmap of `gridSize` by `gridSize` mean colors of `sourceBox` in `bitmap`. */
function computeColorGrid(bitmap, sourceBox, gridSize) {
  const limits = [bitmap.width, bitmap.height];
  const clippedBox = sourceBox.map((value, axis) => Math.min(Math.max(value, 0), limits[axis % 2]));
  sampleCanvas ??= new OffscreenCanvas(SAMPLE_SIZE, SAMPLE_SIZE);
  sampleCanvas.getContext("2d").drawImage(bitmap, ...convertToRectangle(clippedBox), 0, 0, SAMPLE_SIZE, SAMPLE_SIZE);
  const grid = new OffscreenCanvas(gridSize, gridSize);
  const gridContext = grid.getContext("2d");
  gridContext.imageSmoothingQuality = "high";
  gridContext.drawImage(sampleCanvas, 0, 0, gridSize, gridSize);
  return grid.transferToImageBitmap();
}

/** Preview the mask of `track`, whose box is `box`. `bitmap` is drawn at `imageBox`. */
export function paintMask(context, bitmap, imageBox, { track, box }, maskConfig) {
  const bounds = computeMaskBounds(box, maskConfig);
  const [x, y, width, height] = convertToRectangle(bounds);
  context.save();
  context.beginPath();
  if (maskConfig.shape === "ellipse") {
    context.ellipse(x + width / 2, y + height / 2, width / 2, height / 2, 0, 0, 2 * Math.PI);
  } else {
    context.rect(x, y, width, height);
  }
  if (maskConfig.style === "solid") {
    context.fillStyle = `rgb(${maskConfig.color.join(" ")})`;
    context.fill();
  } else {
    const bitmapScale = bitmap.width / (imageBox[2] - imageBox[0]);
    const sourceBox = bounds.map((value, axis) => (value - imageBox[axis % 2]) * bitmapScale);
    if (colorGrids.get(track)?.bitmap !== bitmap) {
      colorGrids.set(track, { bitmap, grid: computeColorGrid(bitmap, sourceBox, maskConfig.grid_size) });
    }
    context.clip();
    context.imageSmoothingEnabled = maskConfig.style === "blur";
    context.drawImage(colorGrids.get(track).grid, x, y, width, height);
  }
  context.restore();
}

/** Outline `box` in the color of `state`. `isInactive` marks a selected track that does not cover this frame. */
export function paintOutline(context, box, { state, isSelected, isInactive, hasHandles }) {
  const color = isInactive ? "#ffffff" : STATE_COLORS[state];
  const lineWidth = isSelected ? 2 : 1.25;
  context.save();
  context.setLineDash(isInactive || state === "suggested" ? [5, 4] : []);
  context.strokeStyle = "rgb(0 0 0 / 45%)";
  context.lineWidth = lineWidth + 2;
  context.strokeRect(...convertToRectangle(box));
  context.strokeStyle = color;
  context.lineWidth = lineWidth;
  context.strokeRect(...convertToRectangle(box));
  context.setLineDash([]);
  context.fillStyle = "#ffffff";
  context.strokeStyle = "#10131a";
  context.lineWidth = 1;
  for (const { x, y } of hasHandles ? listHandles(box) : []) {
    const rectangle = [x - HANDLE_SIZE / 2, y - HANDLE_SIZE / 2, HANDLE_SIZE, HANDLE_SIZE];
    context.fillRect(...rectangle);
    context.strokeRect(...rectangle);
  }
  context.restore();
}
