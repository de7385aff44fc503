// The server's models, LoRAs and other files, and the dialog in which one is found or downloaded.
import { call, fetchBlob } from "./api.js";
import { $, $$, clone, notify, report, setPicture, sizeText } from "./dom.js";

const POLL_MS = 500;
const MOST_ROWS = 60;
const LISTS = {
    models: { title: "Models", kinds: ["model"] },
    loras: { title: "LoRAs", kinds: [] },
    controls: { title: "Controls", kinds: ["control", "ip_adapter", "clip_vision", "depth_model"] },
    detectors: { title: "Detectors for faces and hands", kinds: ["detector"] },
};

const dialog = $("#library");
let library = { models: [], loras: [], controls: [], detectors: [], catalog: [] };
let list; // the one in the dialog
let choose;
let isFollowing = false;

export const entriesOf = (name) => library[name];
const currentFamily = () => library.models.find(({ name }) => name === $("#model").value)?.family;
export const suitsModel = ({ families = [] }) =>
    families.length === 0 || !currentFamily() || families.includes(currentFamily());

// sd-server has no library, and offers only what `capabilities` lists.
export async function readLibrary(capabilities) {
    try {
        library = await call("gesso/v1/library");
    } catch (error) {
        if (error.status !== 404) throw error;
        if (capabilities) library.models = capabilities.models.map((name) => ({ name, ready: true }));
        if (capabilities) library.loras = capabilities.loras.map(({ path }) => ({ name: path, ready: true }));
    }
    dispatchEvent(new Event("gesso:library"));
    if (library.download?.status === "running") followDownload(library.download).catch(report);
}

// ---- Downloads ----

async function followDownload(download) {
    if (isFollowing) return;
    try {
        for (isFollowing = true; download.status === "running"; download = await call("gesso/v1/download")) {
            const { name, done_bytes, total_bytes } = download;
            $("#download-status span").textContent =
                `Downloading ${name}${total_bytes ? `: ${sizeText(done_bytes)} of ${sizeText(total_bytes)}` : ""}`;
            $("#download-status progress").value = total_bytes ? done_bytes / total_bytes : 0;
            $("#download-status").hidden = false;
            await new Promise((resolve) => setTimeout(resolve, POLL_MS));
        }
    } finally {
        isFollowing = false;
        $("#download-status").hidden = true;
    }
    if (download.status === "failed") throw new Error(download.error);
    if (download.status === "completed") notify(`${download.name} is here.`);
    await readLibrary();
    if (dialog.open) showRows();
}

const startDownload = (name) => call("gesso/v1/download", { name }).then(followDownload).catch(report);
$("#download-status button").onclick = () => call("gesso/v1/download", undefined, "DELETE").catch(report);

// ---- The dialog ----

function rowOf(name, facts, buttons) {
    const row = clone("entry");
    row.querySelector("strong").textContent = name;
    row.querySelector("span").textContent = facts.filter(Boolean).join(" · ");
    for (const [textContent, onclick, ariaLabel] of buttons)
        row.lastElementChild.append(
            Object.assign(document.createElement("button"), { type: "button", textContent, onclick, ariaLabel }),
        );
    return row;
}

function entryRow(entry) {
    const { name, family, bytes, ready, problem, lacks = [], triggers = [] } = entry;
    const pulls = lacks.filter(({ pull }) => pull && library.can_download);
    const buttons = ready
        ? [["Use", () => choose(entry), `Use ${name}`]]
        : pulls.map(({ what, pull }) => [`Get ${what}`, () => startDownload(pull), null]);
    const needs = lacks.length > 0 && `needs ${lacks.map(({ what }) => what).join(" and ")}`;
    const row = rowOf(
        name,
        [family, bytes && sizeText(bytes), needs, problem, triggers.slice(0, 6).join(", ")],
        buttons,
    );
    if (entry.preview)
        fetchBlob(`gesso/v1/library/preview?${new URLSearchParams({ list, name })}`).then(
            (blob) => setPicture(row.firstElementChild, blob),
            () => {},
        );
    return row;
}

function catalogRow({ name, title, family, bytes, licence, gated, quantised }) {
    const versions = [
        ["Download", name],
        ...(quantised
            ? [
                  ["8-bit", `${name}:q8_0`],
                  ["4-bit", `${name}:q4_k_m`],
              ]
            : []),
    ];
    const facts = [
        title,
        title?.includes(family) ? null : family,
        bytes && sizeText(bytes),
        licence,
        gated && "needs a Hugging Face token",
    ];
    return rowOf(
        name,
        facts,
        versions.map(([text, full]) => [text, () => startDownload(full), `${text} ${name}`]),
    );
}

function showRows() {
    const words = $("#library-search").value.toLowerCase().split(/\s+/);
    const matches = ({ name, title, family, triggers }) =>
        words.every((word) => [name, title, family, triggers].join(" ").toLowerCase().includes(word));
    const suits = (entry) =>
        list === "models" ||
        !$("#only-suited").checked ||
        suitsModel({ families: entry.family ? [entry.family] : [], ...entry });
    const here = library[list].filter(matches).filter(suits);
    const elsewhere = library.can_download
        ? library.catalog
              .filter(({ kind, ready }) => LISTS[list].kinds.includes(kind) && !ready)
              .filter(matches)
              .filter(suits)
        : [];
    for (const img of $$("#library img")) setPicture(img, null);
    $("#entries").replaceChildren(...here.slice(0, MOST_ROWS).map(entryRow));
    $("#catalog").replaceChildren(...elsewhere.map(catalogRow));
    $("#catalog-title").hidden = elsewhere.length === 0;
    const note = here.length > MOST_ROWS ? `${here.length - MOST_ROWS} more: search to see them.` : "";
    $("#library-note").textContent =
        here.length > 0
            ? note
            : library[list].length > 0
              ? "None of yours match."
              : "You have none yet. Gesso looks in the folders of ComfyUI and Forge, and in --models-dir.";
}

// Gives the entry that the user picks, or undefined.
export async function pickFrom(name) {
    list = name;
    $("#library-title").textContent = LISTS[name].title;
    $("#library-search").value = "";
    $("#only-suited").parentElement.hidden = name === "models" || name === "detectors";
    await readLibrary();
    showRows();
    dialog.showModal();
    const entry = await new Promise((resolve) => {
        choose = resolve;
        dialog.onclose = () => dialog.open || resolve();
    });
    dialog.close();
    return entry;
}

$("#library-search").oninput = $("#only-suited").onchange = showRows;
