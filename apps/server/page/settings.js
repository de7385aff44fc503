// The form as an img_gen body without pictures. A field's name is its path in that body.
import { call } from "./api.js";
import { $, $$, notify, setOptions } from "./dom.js";
import { readLoras, writeLoras } from "./loras.js";

const form = $("#form");
const fields = $$("#form [name]");
const { width, height, seed } = form.elements;

let defaults, multiple;
const typed = new Set(); // the names of the fields that the user has set
let extras = []; // [path, value]: restored settings that differ from the defaults and have no field

const get = (body, path) => path.split(".").reduce((part, key) => part?.[key], body);

export function set(body, path, value) {
    const keys = path.split(".");
    const last = keys.pop();
    keys.reduce((part, key) => (part[key] ??= {}), body)[last] = value;
}

function leaves(value, path = []) {
    if (value?.constructor !== Object) return [[path.join("."), value]];
    return Object.entries(value).flatMap(([key, part]) => leaves(part, [...path, key]));
}

function setExtras(list) {
    extras = list;
    $("#extras").hidden = list.length === 0;
    $("#extras span").textContent = list.map(([path, value]) => `${path} ${value}`).join("; ");
}

function isExtra([path, value]) {
    const usual = get(defaults, path);
    return (
        !form.elements[path] &&
        (usual !== undefined || path === "ad_model") &&
        JSON.stringify(usual) !== JSON.stringify(value)
    );
}

export const changed = () => form.dispatchEvent(new Event("change"));

export function readSettings() {
    const body = { model: $("#model").value, lora: readLoras() };
    for (const [path, value] of extras) set(body, path, value);
    for (const { name, type, checked, value, valueAsNumber } of fields)
        set(body, name, type === "checkbox" ? checked : type === "number" ? valueAsNumber : value);
    body.seed ||= -1; // otherwise text, since a number would lose the low bits of 64
    return body;
}

// The part of that which is the user's own, and outlasts a change of model.
export function chosenSettings() {
    const { lora, ...all } = readSettings();
    const body = { lora };
    for (const [path, value] of leaves(all)) {
        const usual = get(defaults, path);
        const isUsual = String(typeof usual === "number" ? Number(usual.toPrecision(7)) : usual) === String(value);
        if (path !== "model" && !Number.isNaN(value) && (typed.has(path) || !isUsual)) set(body, path, value);
    }
    return body;
}

const known = new Map(); // capabilities, by model

export async function capabilitiesOf(model = "", anew = false) {
    if (anew || !known.has(model))
        known.set(model, await call(`sdcpp/v1/capabilities${model && `?${new URLSearchParams({ model })}`}`));
    return known.get(model);
}

// The form's settings. For another model, only those that the user has set.
export async function settingsFor(model) {
    if (!model || model === $("#model").value) return readSettings();
    if ((await capabilitiesOf(model)).model.id !== model) throw new Error(`This server has no model named ${model}.`);
    const { prompt, negative_prompt, seed } = readSettings();
    return { ...chosenSettings(), model, prompt, negative_prompt, seed };
}

// What the body lacks takes the model's default. `chosen` is the part of it that is the user's own.
export function writeSettings(body, chosen = {}) {
    typed.clear();
    for (const [path] of leaves(chosen)) typed.add(path);
    for (const field of fields) {
        const value = get(body, field.name) ?? get(defaults, field.name);
        if (field.type === "checkbox") field.checked = value;
        else field.value = field.type === "number" ? Number(Number(value).toPrecision(7)) : value;
        if (field.selectedIndex < 0) {
            field.value = get(defaults, field.name);
            notify(`This server has no ${value}, so ${field.value} is used.`);
        }
    }
    if (seed.value.startsWith("-")) seed.value = "";
    writeLoras(body.lora ?? []);
    setExtras(leaves(body).filter(isExtra));
    changed();
}

function resetSettings() {
    const { prompt, negative_prompt } = readSettings();
    writeSettings({ prompt: prompt || null, negative_prompt: negative_prompt || null });
}

export function offerSettings(capabilities) {
    defaults = capabilities.defaults;
    multiple = capabilities.model.size_multiple;
    const choices = {
        "sample_params.sample_method": capabilities.samplers,
        "sample_params.scheduler": capabilities.schedulers,
        "hires.upscaler": capabilities.upscalers.map(({ name }) => name).filter((name) => name !== "None"),
    };
    for (const [name, names] of Object.entries(choices))
        setOptions(form.elements[name], [...new Set([get(defaults, name), ...names])]);
}

function sizeOf(ratio, area) {
    const round = (side) => Math.max(1, Math.round(side / multiple)) * multiple;
    return [round(Math.sqrt(area * ratio)), round(Math.sqrt(area / ratio))];
}

// A picture keeps its size unless that is over twice the model's usual area.
export function fitSize(pictureWidth, pictureHeight) {
    const usual = defaults.width * defaults.height;
    const area = pictureWidth * pictureHeight;
    [width.value, height.value] = sizeOf(pictureWidth / pictureHeight, area > 2 * usual ? usual : area);
}

// Below 1, what was painted over would show through. At 1, a picture without a mask would have no effect.
export function fitStrength(masked) {
    const { strength } = form.elements;
    if (masked) strength.value = 1;
    else if (strength.valueAsNumber === 1) strength.value = Number(defaults.strength.toPrecision(7));
}

const sizeOfShape = (shape) =>
    sizeOf(
        shape.split(":").reduce((a, b) => a / b),
        defaults.width * defaults.height,
    );

$("#shape").onchange = ({ target }) => {
    if (target.value) [width.value, height.value] = sizeOfShape(target.value);
};

form.addEventListener("input", ({ target }) => typed.add(target.name));
form.addEventListener("change", ({ target }) => {
    if (target === $("#shape") || !defaults) return;
    const fits = ({ value }) => value && sizeOfShape(value).join() === `${width.value},${height.value}`;
    $("#shape").value = [...$("#shape").options].find(fits)?.value ?? "";
    for (const field of $$(".hires > *")) field.disabled = !form.elements["hires.enabled"].checked;
});

// The browser can point at a bad value only if it is in view.
$("#more").addEventListener("invalid", () => ($("#more").open = true), true);

$("#random").onclick = () => {
    seed.value = "";
    changed();
};
$("#defaults").onclick = resetSettings;
$("#extras button").onclick = () => {
    setExtras([]);
    changed();
};
