import { requestJson } from "./api.js";
import { getElement } from "./dom.js";
import { showMessage, Workspace } from "./workspace.js";

try {
  const workspace = new Workspace(await requestJson("project"));
  workspace.fileList.openFirstReadableFile();
} catch (error) {
  getElement("main").dataset.status = "error";
  showMessage("The review cannot be loaded", error.message);
}
