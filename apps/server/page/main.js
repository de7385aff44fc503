// Starts the page, and joins its parts.
import { readOrigin } from "./actions.js";
import { call, toDataUrl } from "./api.js";
import { $, $$, clearErrors, notify, report, setOptions } from "./dom.js";
import { followDraft, readDraft } from "./draft.js";
import { shownFile, shownPicture } from "./easel.js";
import { acceptFiles } from "./files.js";
import { deletePictures, refresh, showNewest, toggleStar } from "./gallery.js";
import { gridJobs, hasGrid } from "./grid.js";
import {
    addControl,
    addReference,
    editMask,
    NO_INPUTS,
    offerInputs,
    readInputs,
    setStart,
    takesReferences,
    writeInputs,
} from "./inputs.js";
import { cancel, follow, randomSeed, submit } from "./jobs.js";
import { entriesOf, pickFrom, readLibrary } from "./library.js";
import { addOwn } from "./pictures.js";
import { planSoon } from "./plan.js";
import { offerPresets } from "./presets.js";
import { capabilitiesOf, chosenSettings, offerSettings, readSettings, writeSettings } from "./settings.js";
import { recall } from "./store.js";
import { openViewer } from "./viewer.js";

const DEMO_PROMPT = "a red triangle on a white background";

const form = $("#form");
let models = [];
let current; // the name of the model that the form is for

function offerModels(names) {
    models = [...new Set([...names, current])].filter(Boolean);
    setOptions($("#model"), models);
    $("#model").value = current;
}

// Without a name, the server's present model. What the user has set stays, and the rest takes its defaults.
async function useModel(name) {
    const capabilities = await capabilitiesOf(name, true).catch((error) => {
        $("#model").value = current;
        throw error;
    });
    const { id, title, device } = capabilities.model;
    const chosen = current ? chosenSettings() : { prompt: $("#prompt").value || null };
    if (!current) await readLibrary(capabilities);
    current = id;
    offerModels(capabilities.models);
    $("#about").textContent = `${title} on ${device}`;
    $("#demo").hidden = id !== "demo";
    offerSettings(capabilities);
    writeSettings(chosen, chosen.prompt === null ? {} : chosen);
    offerInputs(capabilities);
}

async function restore(settings, inputs, chosen) {
    const { model = current } = settings;
    if (!models.includes(model)) notify(`That picture was made by ${model}, which this server does not have.`);
    else if (model !== current) await useModel(model);
    writeSettings(settings, chosen);
    if (inputs) writeInputs({ ...NO_INPUTS, ...inputs });
}

async function restoreShown() {
    const { settings, inputs = NO_INPUTS, warnings } = await readOrigin();
    await restore(settings, inputs);
    for (const words of ["The form has this picture's settings.", ...warnings]) notify(words);
}

async function restoreFromFile(file) {
    const { request, warnings } = await call("gesso/v1/settings", { image: await toDataUrl(file) });
    await restore(request);
    for (const words of [`Restored the settings of ${file.name}.`, ...warnings]) notify(words);
}

// The last settings come back, or if the server no longer has their model, those that the user had set.
async function start() {
    const draft = readDraft();
    await useModel();
    if (draft) await restore(models.includes(draft.settings.model) ? draft.settings : draft.chosen, null, draft.chosen);
    if (draft?.count) $("#count").value = draft.count;
    await followDraft();
    if (!$("#demo").hidden) $("#prompt").value ||= DEMO_PROMPT;
    form.addEventListener("change", planSoon);
    planSoon();
    offerPresets(restore);
    $("#generate").disabled = false;
    if (matchMedia("(pointer: fine)").matches && !$("dialog[open]")) $("#prompt").focus();
}

async function openGallery() {
    const records = (await recall().catch(report)) ?? [];
    records.filter(({ picture }) => picture).forEach(addOwn);
    await showNewest().catch(report);
    records.filter(({ picture, isDone }) => !picture && !isDone).forEach(follow);
}

// Picture i has the seed plus i, as in a batch.
async function generate() {
    const [settings, inputs] = [readSettings(), readInputs()];
    const first = BigInt(settings.seed === -1 ? randomSeed() : settings.seed);
    const job = (_, i) => ({ settings: { ...settings, seed: String(first + BigInt(i)) }, inputs });
    await submit(hasGrid() ? await gridJobs(inputs) : Array.from({ length: $("#count").valueAsNumber }, job));
}

form.onsubmit = (event) => {
    event.preventDefault();
    clearErrors();
    generate().catch(report);
};
document.onkeydown = (event) => {
    if (event.key === "Escape") for (const menu of $$(".menu[open]")) menu.firstElementChild.click();
    if (event.isComposing || $("dialog[open]")) return;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
        event.preventDefault(); // which would also press the button in focus
        if (!event.repeat) $("#generate").click();
    }
};
document.onclick = ({ target }) => {
    if (!target.closest("#more-actions summary")) $("#more-actions").open = false;
    target.closest("[data-close]")?.closest("dialog").close();
};
document.onvisibilitychange = () => document.hidden || refresh().catch(() => {}); // other programs save there too
addEventListener(
    "gesso:library",
    () =>
        current &&
        offerModels(
            entriesOf("models")
                .filter(({ ready }) => ready)
                .map(({ name }) => name),
        ),
);

const buttons = {
    cancel,
    restore: restoreShown,
    models: () => pickFrom("models").then((entry) => entry && useModel(entry.name)),
    star: () => toggleStar(shownPicture()),
    delete: () => deletePictures([shownPicture()]),
    zoom: () => openViewer([shownPicture()]),
    picture: () => openViewer([shownPicture()]),
    "as-reference": () => shownFile().then(addReference),
    "as-control": () => shownFile().then(addControl),
    "as-start": () => shownFile().then(setStart).then(editMask),
    watch: async () => $("#easel").classList.remove("browsing"),
};
for (const [id, act] of Object.entries(buttons)) $(`#${id}`).onclick = () => act().catch(report);
$("#model").onchange = ({ target }) => useModel(target.value).catch(report);
acceptFiles({ reference: addReference, start: setStart, control: addControl, settings: restoreFromFile }, () =>
    takesReferences() ? "reference" : "start",
);

start().catch((error) => notify(`${error.message} Reload the page to try again.`, { error: true }));
openGallery().catch(report);
