// The pictures that go into a job, as blobs. A mask is paint on a clear layer.
import { toDataUrl } from "./api.js";
import { $, $$, clone, notify, report, setPicture } from "./dom.js";
import { flattenMask, paintMask } from "./mask.js";
import { changed, fitSize, fitStrength } from "./settings.js";
import { encodeSteering, newControl, paintRegion, showSteering } from "./steering.js";

export const NO_INPUTS = { references: [], start: null, mask: null, controls: [], regions: [] };
let inputs = NO_INPUTS;

function referenceItem(blob, index) {
    const item = clone("reference");
    const [img, remove] = item.children;
    setPicture(img, blob);
    img.alt = img.title = blob.name ?? `Reference ${index + 1}`;
    remove.ariaLabel = `Remove ${img.alt}`;
    remove.onclick = () => {
        writeInputs({ references: inputs.references.filter((_, other) => other !== index) });
        $("[data-choose=reference]").focus();
    };
    return item;
}

export const takesReferences = () => !$("#references-section").hidden;

export function offerInputs({ features }) {
    for (const part of $$("#references-section, #as-reference, [data-drop=reference]"))
        part.hidden = !features.ref_images;
    writeInputs({});
}

export const allInputs = () => inputs;
export const readInputs = () => ({ ...inputs, references: takesReferences() ? inputs.references : [] });

export function writeInputs(changes) {
    inputs = { ...inputs, ...changes };
    for (const img of $$("#references img")) setPicture(img, null);
    $("#references").replaceChildren(...inputs.references.map(referenceItem));
    setPicture($("#start-picture"), inputs.start);
    setPicture($("#start-mask"), inputs.mask);
    $("#start").hidden = !inputs.start;
    $("#no-start").hidden = Boolean(inputs.start);
    $("[name=strength]").disabled = !inputs.start;
    for (const field of $$(".masked > input")) field.disabled = !inputs.mask;
    showSteering(inputs, updateRow, backdrop);
    announce({});
    changed();
}

// Only a row that goes is drawn again, so that a field keeps its focus. Queued jobs hold the old lists.
function updateRow(list, index, members) {
    const rows = inputs[list].flatMap((row, other) =>
        other !== index ? [row] : members ? [{ ...row, ...members }] : [],
    );
    if (!members) return writeInputs({ [list]: rows });
    inputs = { ...inputs, [list]: rows };
    announce({});
    changed();
}

// What a region is painted over.
async function backdrop() {
    const { width, height } = $("#form").elements;
    const blank = new OffscreenCanvas(width.valueAsNumber || 1, height.valueAsNumber || 1);
    Object.assign(blank.getContext("2d"), { fillStyle: "#888" }).fillRect(0, 0, blank.width, blank.height);
    return inputs.start ?? blank.convertToBlob();
}

// `pending` has what is not yet in the form.
const announce = (pending) => dispatchEvent(new CustomEvent("gesso:inputs", { detail: pending }));

// A painted mask goes with its picture, and can be called back.
function replaceStart(start) {
    const before = { start: inputs.start, mask: inputs.mask };
    writeInputs({ start, mask: null });
    const undo = () => {
        fitStrength(true);
        writeInputs(before);
    };
    if (before.mask) notify("The mask went with its picture.", { undo });
}

// The members of an img_gen body that carry these pictures.
export async function encodeInputs({ references, start, mask, controls = [], regions = [] }) {
    return {
        ...(await encodeSteering({ controls, regions })),
        ref_images: await Promise.all(references.map(toDataUrl)),
        init_image: start && (await toDataUrl(start)),
        mask_image: mask && (await flattenMask(mask)),
    };
}

// Copies the file, which may change on disk while the gallery still needs it.
async function load(file) {
    const name = file.name ?? "picture";
    if (!/^image\/(png|jpeg|webp)$/.test(file.type)) throw new Error(`${name} is not a PNG, JPEG or WebP picture.`);
    const blob = new File([await file.arrayBuffer()], name, { type: file.type });
    const bitmap = await createImageBitmap(blob).catch(() => {
        throw new Error(`${name} is damaged, or too large to open.`);
    });
    const { width, height } = bitmap;
    bitmap.close();
    return { blob, width, height };
}

export async function addReference(file) {
    const { blob, width, height } = await load(file);
    if (!inputs.start && inputs.references.length === 0) fitSize(width, height);
    writeInputs({ references: [...inputs.references, blob] });
}

export async function setStart(file) {
    const { blob, width, height } = await load(file);
    fitSize(width, height);
    fitStrength(false);
    replaceStart(blob);
}

export async function addControl(file) {
    const { blob, width, height } = await load(file);
    if (!inputs.start && inputs.controls.length === 0) fitSize(width, height);
    writeInputs({ controls: [...inputs.controls, newControl(blob)] });
    $("#controls").lastElementChild.scrollIntoView({ block: "nearest" });
}

async function addRegion() {
    const mask = await paintRegion(await backdrop(), null);
    if (mask) writeInputs({ regions: [...inputs.regions, { mask, prompt: "", weight: 2 }] });
    if (mask) $("#regions li:last-child input").focus();
}

export async function editMask() {
    const mask = await paintMask(inputs.start, inputs.mask, (layer) => announce({ mask: layer }));
    if (!mask !== !inputs.mask) fitStrength(mask !== null);
    writeInputs({ mask });
}

$("#add-region").onclick = () => addRegion().catch(report);
$("#paint").onclick = editMask;
$("#remove-start").onclick = () => {
    replaceStart(null);
    $("[data-choose=start]").focus();
};
