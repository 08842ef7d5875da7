// Requests to the review server. URLs are relative, so they inherit the token from the page's path.

export class ApiError extends Error {
  /** `status` is the HTTP status code, or 0 if the server did not answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function sendRequest(path, options) {
  let response;
  try {
    response = await fetch(`api/${path}`, options);
  } catch {
    throw new ApiError("The review server does not answer. Check that denseface review is still running.", 0);
  }
  if (!response.ok) throw new ApiError(await response.text(), response.status);
  return response;
}

export async function requestJson(path, method = "GET", body = undefined) {
  const response = await sendRequest(path, { method, body: JSON.stringify(body) });
  return response.json();
}

export async function requestBitmap(path) {
  const response = await sendRequest(path);
  return { bitmap: await createImageBitmap(await response.blob()), headers: response.headers };
}
