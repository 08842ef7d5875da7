// Track editing as pure functions. A track is a track line of the mask file without `path`:
// {track, hide, boxes: [{frame, box: [x1, y1, x2, y2]}], score?, suggestion?, gaps?: [[first, last]]}.
// No function mutates its arguments, so undo and change detection compare tracks by identity.

export const MIN_BOX_SIZE = 2;

export const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);
export const getFirstFrame = (track) => track.boxes[0].frame;
export const getLastFrame = (track) => track.boxes.at(-1).frame;
export const containsFrame = (track, frame) => getFirstFrame(track) <= frame && frame <= getLastFrame(track);
export const isDrawn = (track) => track.score === undefined;

/** Return "hidden", "visible" or "suggested". */
export function getTrackState(track) {
  if (track.hide) return "hidden";
  return track.suggestion ? "suggested" : "visible";
}

/** Return the index of the last of `count` ascending values that is <= `target`, or 0 if there is none. */
export function findFloorIndex(count, getValue, target) {
  let low = 0;
  let high = count - 1;
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (getValue(middle) <= target) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** Return the linearly interpolated box at `frame`. Outside the track, return its first or last box. */
export function interpolateBox(track, frame) {
  const index = findFloorIndex(track.boxes.length, (candidate) => track.boxes[candidate].frame, frame);
  const previous = track.boxes[index];
  const next = track.boxes[index + 1];
  if (!next || frame <= previous.frame) return previous.box;
  const weight = (frame - previous.frame) / (next.frame - previous.frame);
  return previous.box.map((value, axis) => value + weight * (next.box[axis] - value));
}

/** Return the box with ordered corners, sides of at least MIN_BOX_SIZE, and coordinates rounded to 0.1 px. */
export function normalizeBox([xA, yA, xB, yB]) {
  const left = Math.min(xA, xB);
  const top = Math.min(yA, yB);
  const right = Math.max(xA, xB, left + MIN_BOX_SIZE);
  const bottom = Math.max(yA, yB, top + MIN_BOX_SIZE);
  return [left, top, right, bottom].map((value) => Math.round(value * 10) / 10);
}

/** Return the box with the coordinates at the indices `edges` moved by (deltaX, deltaY). */
export function moveEdges(box, edges, deltaX, deltaY) {
  const deltas = [deltaX, deltaY, deltaX, deltaY];
  return normalizeBox(box.map((value, edge) => (edges.includes(edge) ? value + deltas[edge] : value)));
}

const getNextTrackId = (tracks) => tracks.reduce((maximum, track) => Math.max(maximum, track.track), 0) + 1;
const areBoxesEqual = (boxA, boxB) => boxA.every((value, axis) => value === boxB[axis]);

/** Append a hidden track that holds `box` from `firstFrame` to `lastFrame`, inclusive. */
export function addTrack(tracks, box, firstFrame, lastFrame) {
  const boxes = [...new Set([firstFrame, lastFrame])].map((frame) => ({ frame, box: normalizeBox(box) }));
  return [...tracks, { track: getNextTrackId(tracks), hide: true, boxes }];
}

/** Apply `updateTrack` to the tracks whose id is in the set `trackIds`. */
export function updateTracks(tracks, trackIds, updateTrack) {
  return tracks.map((track) => (trackIds.has(track.track) ? updateTrack(track) : track));
}

export function deleteTracks(tracks, trackIds) {
  return tracks.filter((track) => !trackIds.has(track.track));
}

/** Hide a track or keep it visible. Hiding accepts a suggestion. */
export function setHidden(track, hide) {
  if (track.hide === hide) return track;
  const { suggestion, ...acceptedTrack } = track;
  return { ...acceptedTrack, hide };
}

/** Hide all of `trackIds`, unless all are hidden already: then keep all visible. */
export function toggleTracks(tracks, trackIds) {
  const hide = tracks.some((track) => trackIds.has(track.track) && !track.hide);
  return updateTracks(tracks, trackIds, (track) => setHidden(track, hide));
}

/** Set the box at `frame`. A frame outside the track extends the track. */
export function setKeyframe(track, frame, box) {
  const keyframe = { frame, box: normalizeBox(box) };
  const earlier = track.boxes.filter((other) => other.frame < frame);
  let later = track.boxes.filter((other) => other.frame > frame);
  // A drawn track ends by holding its box. The hold follows the edit, or the mask would drift back.
  if (isDrawn(track) && later.length === 1 && track.boxes.length > 1) {
    const isHold = areBoxesEqual(track.boxes.at(-2).box, later[0].box);
    if (isHold) later = [{ ...keyframe, frame: later[0].frame }];
  }
  return { ...track, boxes: [...earlier, keyframe, ...later] };
}

/** Trim or extend a track to the inclusive frame range. An extension holds the nearest box. */
export function setFrameRange(track, firstFrame, lastFrame) {
  if (firstFrame > lastFrame) return track;
  if (firstFrame === getFirstFrame(track) && lastFrame === getLastFrame(track)) return track;
  const buildKeyframe = (frame) => ({ frame, box: interpolateBox(track, frame).map((value) => +value.toFixed(1)) });
  const interior = track.boxes.filter(({ frame }) => firstFrame < frame && frame < lastFrame);
  const end = lastFrame > firstFrame ? [buildKeyframe(lastFrame)] : [];
  const result = { ...track, boxes: [buildKeyframe(firstFrame), ...interior, ...end] };
  if (track.gaps) {
    result.gaps = track.gaps
      .map(([first, last]) => [Math.max(first, firstFrame), Math.min(last, lastFrame)])
      .filter(([first, last]) => first <= last);
  }
  return result;
}

export const canSplitTrack = (track, frame) => getFirstFrame(track) < frame && frame <= getLastFrame(track);

/** Split each of `trackIds` so that a new track starts at `frame`. Every frame keeps its box. */
export function splitTracks(tracks, trackIds, frame) {
  let nextTrackId = getNextTrackId(tracks);
  return tracks.flatMap((track) => {
    if (!trackIds.has(track.track) || !canSplitTrack(track, frame)) return [track];
    const head = setFrameRange(track, getFirstFrame(track), frame - 1);
    const tail = setFrameRange(track, frame, getLastFrame(track));
    return [head, { ...tail, track: nextTrackId++ }];
  });
}

/** Return the tracks to store and the ids to delete, to turn `oldTracks` into `newTracks`. */
export function diffTracks(oldTracks, newTracks) {
  const oldTrackSet = new Set(oldTracks);
  const newTrackIds = new Set(newTracks.map((track) => track.track));
  return {
    changed: newTracks.filter((track) => !oldTrackSet.has(track)),
    deleted: oldTracks.map((track) => track.track).filter((trackId) => !newTrackIds.has(trackId)),
  };
}

/** Return the last frame of the shot that contains `frame`. */
export function getShotEnd(shotStarts, frameCount, frame) {
  return (shotStarts.find((start) => start > frame) ?? frameCount) - 1;
}

export const getMiddleFrame = (first, last) => Math.floor((first + last) / 2);

/** List the suggestions, weak detections and long gaps as {trackId, frame}, in order of frame. */
export function listWarnings(tracks, weakScore, minGapFrames) {
  const warnings = tracks.flatMap((track) => {
    const ranges = (track.gaps ?? []).filter(([first, last]) => track.hide && last - first + 1 >= minGapFrames);
    if (track.suggestion || (track.hide && track.score < weakScore)) {
      ranges.push([getFirstFrame(track), getLastFrame(track)]);
    }
    const frames = new Set(ranges.map(([first, last]) => getMiddleFrame(first, last)));
    return [...frames].map((frame) => ({ trackId: track.track, frame }));
  });
  return warnings.sort((warningA, warningB) => warningA.frame - warningB.frame || warningA.trackId - warningB.trackId);
}

/** Return the warning after (`frame`, `trackId`), wrapping around, or undefined if there is none. */
export function findNextWarning(warnings, frame, trackId) {
  const isLater = (warning) => warning.frame > frame || (warning.frame === frame && warning.trackId > trackId);
  return warnings.find(isLater) ?? warnings[0];
}
