import { requestJson } from "./api.js";
import { createElement, formatCount, getElement } from "./dom.js";

const POLL_INTERVAL_MS = 250;

function describeExport({ state, written_count: writtenCount, file_count: fileCount, failures, current_name: name }) {
  const written = `${writtenCount.toLocaleString("en")} of ${formatCount(fileCount, "file")} written`;
  if (state === "running") return { tone: "normal", title: "Exporting…", detail: `${written} · ${name}` };
  if (state === "cancelled") return { tone: "warning", title: "Export cancelled", detail: written };
  if (failures.length)
    return { tone: "error", title: `${formatCount(failures.length, "file")} failed`, detail: written };
  return { tone: "reviewed", title: "Export complete", detail: written };
}

/** Starts an export, and shows its progress and failures. */
export class ExportDialog {
  #dialog = getElement("export-dialog");

  /** `saveAll()` resolves when every edit is in the mask file, and rejects if one cannot be saved. */
  constructor(project, saveAll) {
    this.saveAll = saveAll;
    getElement("export-output").textContent = project.output;
    getElement("export-mask-file").textContent = project.mask_file;
    getElement("export").addEventListener("click", () => this.#showExport("POST"));
    getElement("export-cancel").addEventListener("click", () => requestJson("export", "DELETE"));
    if (project.is_exporting) this.#showExport("GET");
  }

  /** Start an export (POST) or join the running one (GET), and poll until it ends. */
  async #showExport(method) {
    this.#render({ tone: "normal", title: "Exporting…", detail: "" }, { state: "running", progress: 0, failures: [] });
    this.#dialog.showModal();
    try {
      await this.saveAll();
      let status = await requestJson("export", method);
      while (status.state === "running") {
        this.#render(describeExport(status), status);
        await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
        status = await requestJson("export");
      }
      this.#render(describeExport(status), status);
    } catch (error) {
      const description = { tone: "error", title: "Export failed", detail: error.message };
      this.#render(description, { state: "failed", progress: 0, failures: [] });
    }
  }

  #render({ tone, title, detail }, { state, progress, failures }) {
    const isRunning = state === "running";
    Object.assign(this.#dialog.dataset, { tone, state });
    this.#dialog.closedBy = isRunning ? "none" : "closerequest";
    getElement("export-title").textContent = title;
    getElement("export-detail").textContent = detail;
    getElement("export-progress").value = progress;
    getElement("export-failures").replaceChildren(...failures.map((message) => createElement("li", {}, message)));
    getElement("export-cancel").hidden = !isRunning;
    getElement("export-close").hidden = isRunning;
  }
}
