import { sendRequest } from "./api.js";
import { createElement } from "./dom.js";

const MAX_CACHED_THUMBNAILS = 1000;

const objectUrls = new Map();
const pendingImages = new Map();
let isLoading = false;

/** Return an <img> for the API path. Thumbnails load one at a time, which leaves connections free for frames. */
export function createThumbnail(path) {
  const image = createElement("img", { alt: "", draggable: false });
  if (objectUrls.has(path)) {
    image.src = objectUrls.get(path);
  } else {
    pendingImages.set(image, path);
    queueMicrotask(loadPendingImages);
  }
  return createElement("span", { className: "thumbnail" }, image);
}

async function fetchObjectUrl(path) {
  if (objectUrls.has(path)) return objectUrls.get(path);
  const response = await sendRequest(path);
  objectUrls.set(path, URL.createObjectURL(await response.blob()));
  if (objectUrls.size > MAX_CACHED_THUMBNAILS) {
    const [oldestPath, oldestUrl] = objectUrls.entries().next().value;
    URL.revokeObjectURL(oldestUrl);
    objectUrls.delete(oldestPath);
  }
  return objectUrls.get(path);
}

async function loadPendingImages() {
  if (isLoading) return;
  isLoading = true;
  for (const [image, path] of pendingImages) {
    pendingImages.delete(image);
    if (!image.isConnected) continue;
    try {
      image.src = await fetchObjectUrl(path);
    } catch {
      // The placeholder stays. The viewer reports the error when the frame is opened.
    }
  }
  isLoading = false;
}
