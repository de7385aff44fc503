// The rows of controls, {picture, net, preprocessor, strength}, and of regions, {mask, prompt, weight}.
import { call, fromBase64, toDataUrl } from "./api.js";
import { $, $$, clone, report, setPicture } from "./dom.js";
import { entriesOf, pickFrom, suitsModel } from "./library.js";
import { flattenMask, paintMask } from "./mask.js";

const MODULES = { canny: "canny", depth: "depth_anything_v2" }; // A1111's names for the preprocessors

const maps = new WeakMap(); // for each picture, promises of its maps by preprocessor

// As the job will find it: edges depend on the size.
function mapOf({ picture, preprocessor }) {
    if (!MODULES[preprocessor]) return Promise.resolve(picture);
    const { width, height } = $("#form").elements;
    const side = Math.min(width.valueAsNumber, height.valueAsNumber);
    const known = maps.get(picture) ?? maps.set(picture, {}).get(picture);
    const ask = async () => {
        const body = {
            controlnet_module: MODULES[preprocessor],
            controlnet_processor_res: side,
            controlnet_input_images: [await toDataUrl(picture)],
        };
        return fromBase64((await call("controlnet/detect", body)).images[0]);
    };
    const key = `${preprocessor} ${side}`;
    (known[key] ??= ask()).catch(() => delete known[key]);
    return known[key];
}

// `change` takes the members that have changed, or null to remove the row.
function controlRow(control, change) {
    const row = clone("control");
    const [net, remove] = row.querySelectorAll("button");
    const [img, preprocessor, strength] = row.querySelectorAll("img, select, input");
    const showMap = () =>
        mapOf({ ...control, preprocessor: preprocessor.value }).then((map) => setPicture(img, map), report);
    net.textContent = control.net ?? "Control model…";
    preprocessor.value = control.preprocessor;
    strength.value = control.strength;
    setPicture(img, control.picture);
    showMap();
    net.onclick = async () => {
        const entry = await pickFrom("controls").catch(report);
        if (entry) change({ net: (net.textContent = entry.name) });
    };
    preprocessor.onchange = () => {
        change({ preprocessor: preprocessor.value });
        showMap();
    };
    strength.onchange = () => change({ strength: strength.valueAsNumber });
    remove.onclick = () => change(null);
    return row;
}

function regionRow(region, change, backdrop) {
    const row = clone("region");
    const [paint, remove] = row.querySelectorAll("button");
    const [prompt, weight] = row.querySelectorAll("input");
    setPicture(paint.firstElementChild, region.mask);
    prompt.value = region.prompt;
    weight.value = region.weight;
    paint.onclick = async () => {
        region = { mask: await paintRegion(await backdrop(), region.mask) };
        setPicture(paint.firstElementChild, region.mask);
        change(region.mask && region);
    };
    prompt.oninput = () => change({ prompt: prompt.value });
    weight.onchange = () => change({ weight: weight.valueAsNumber });
    remove.onclick = () => change(null);
    return row;
}

export const paintRegion = (backdrop, mask) => paintMask(backdrop, mask, () => {}, "Paint the region");

// `update(list, index, members)` changes the inputs.
export function showSteering({ controls, regions }, update, backdrop) {
    for (const img of $$("#controls img, #regions img")) setPicture(img, null);
    $("#controls").replaceChildren(
        ...controls.map((control, i) => controlRow(control, (to) => update("controls", i, to))),
    );
    $("#regions").replaceChildren(
        ...regions.map((region, i) => regionRow(region, (to) => update("regions", i, to), backdrop)),
    );
    if (controls.length + regions.length > 0) $("#steering").open = true;
}

// It takes the first file that suits the model, and the map that this one's name asks for.
export function newControl(picture) {
    const net = entriesOf("controls").find((entry) => entry.ready && suitsModel(entry))?.name;
    const preprocessor = /depth/i.test(net) ? "depth" : /pose|tile|adapter|redux|inpaint/i.test(net) ? "none" : "canny";
    return { picture, net, preprocessor, strength: 1 };
}

// A control without a file is for a model that takes the picture itself.
export async function encodeSteering({ controls, regions }) {
    const body = {};
    if (controls.length > 0) {
        if (controls.length > 1 && controls.some(({ net }) => !net))
            throw new Error("Choose a model for each control.");
        body.control_net = controls.map(({ net }) => net).filter(Boolean);
        body.control_image = await Promise.all(controls.map(({ picture }) => toDataUrl(picture)));
        body.control_preprocessor = controls.map(({ preprocessor }) => preprocessor);
        body.control_strength = controls.map(({ strength }) => strength);
    }
    if (regions.length > 0) {
        body.regions = await Promise.all(regions.map(({ mask }) => flattenMask(mask)));
        body.region_prompts = regions.map(({ prompt }) => prompt);
        body.region_weights = regions.map(({ weight }) => weight);
    }
    return body;
}
