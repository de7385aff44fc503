// Starts the page, and joins its parts.
import { call, toDataUrl } from "./api.js";
import { $, clearErrors, notify, report, setOptions } from "./dom.js";
import { acceptFiles } from "./files.js";
import { selected, showPictures } from "./gallery.js";
import { addReference, editMask, offerInputs, readInputs, setStart, takesReferences, writeInputs } from "./inputs.js";
import { cancel, follow, submit } from "./jobs.js";
import { planSoon } from "./plan.js";
import { offerSettings, readSettings, resetSettings, writeSettings } from "./settings.js";
import { recall } from "./store.js";

const DEMO_PROMPT = "a red triangle on a white background";

const form = $("#form");
let models = [];

// Without a name, the server's present model.
async function useModel(name) {
    const capabilities = await call(`sdcpp/v1/capabilities${name ? `?model=${encodeURIComponent(name)}` : ""}`);
    const { id, title, device } = capabilities.model;
    models = capabilities.models;
    setOptions($("#model"), models);
    Object.assign($("#model"), { value: id, hidden: models.length < 2 });
    $("#about").textContent = `${models.length < 2 ? `${id} · ` : ""}${title} on ${device}`;
    $("#demo").hidden = id !== "demo";
    offerSettings(capabilities);
    resetSettings();
    offerInputs(capabilities);
}

async function restore(settings, inputs) {
    const { model = $("#model").value } = settings;
    if (!models.includes(model)) notify(`That picture was made by ${model}, which this server does not have.`);
    else if (model !== $("#model").value) await useModel(model);
    writeSettings(settings);
    if (inputs) writeInputs(inputs);
}

async function restoreFromFile(file) {
    const { request, warnings } = await call("gesso/v1/settings", { image: await toDataUrl(file) });
    await restore(request);
    for (const words of [`Restored the settings of ${file.name}.`, ...warnings]) notify(words);
}

// The last settings come back if the server has their model.
async function start() {
    const draft = JSON.parse(localStorage.getItem("gesso.settings"));
    await useModel();
    if (models.includes(draft?.model)) await restore(draft);
    if (!$("#demo").hidden) $("#prompt").value ||= DEMO_PROMPT;
    form.addEventListener("change", planSoon);
    addEventListener("pagehide", () => localStorage.setItem("gesso.settings", JSON.stringify(readSettings())));
    planSoon();
    $("#generate").disabled = false;
    if (matchMedia("(pointer: fine)").matches) $("#prompt").focus();
}

async function openGallery() {
    const records = await recall();
    showPictures(records.filter(({ picture }) => picture));
    records.filter(({ picture }) => !picture).forEach(follow);
}

form.onsubmit = (event) => {
    event.preventDefault();
    clearErrors();
    submit(readSettings(), readInputs(), $("#count").valueAsNumber).catch(report);
};
document.onkeydown = (event) => {
    if (event.isComposing || $("dialog[open]")) return;
    if (event.key === "Escape") $("#cancel").click();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
        event.preventDefault(); // which would also press the button in focus
        if (!event.repeat) $("#generate").click();
    }
};
$("#cancel").onclick = cancel;
$("#model").onchange = ({ target }) => useModel(target.value).catch(report);
$("#restore").onclick = () => restore(selected().settings, selected().inputs).catch(report);
$("#as-reference").onclick = () => addReference(selected().picture).catch(report);
$("#as-start").onclick = () => setStart(selected().picture).then(editMask).catch(report);
acceptFiles({ reference: addReference, start: setStart, settings: restoreFromFile }, () =>
    takesReferences() ? "reference" : "start",
);

start().catch((error) => notify(`${error.message} Reload the page to try again.`, { error: true }));
openGallery().catch(report);
