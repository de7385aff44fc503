// What the form holds, kept for a reload: its settings in local storage, and its pictures in the database.
import { $, report } from "./dom.js";
import { allInputs, writeInputs } from "./inputs.js";
import { chosenSettings, readSettings } from "./settings.js";
import { keepInputs, recallInputs } from "./store.js";

const KEY = "gesso.settings";

// {settings, chosen, count}, of which an older page kept only the first; or null.
export function readDraft() {
    const draft = JSON.parse(localStorage.getItem(KEY));
    if (!draft) return null;
    const { page: { chosen, count } = {}, ...settings } = draft;
    return {
        settings,
        chosen: chosen ?? { prompt: settings.prompt, negative_prompt: settings.negative_prompt },
        count,
    };
}

function writeDraft() {
    const page = { chosen: chosenSettings(), count: $("#count").value };
    localStorage.setItem(KEY, JSON.stringify({ ...readSettings(), page }));
}

// Brings the last pictures back, and from then on keeps every change.
export async function followDraft() {
    writeInputs((await recallInputs().catch(report)) ?? {});
    addEventListener("gesso:inputs", ({ detail }) => keepInputs({ ...allInputs(), ...detail }).catch(report));
    for (const event of ["input", "change"]) $("#form").addEventListener(event, writeDraft);
    addEventListener("pagehide", writeDraft);
}
