// New jobs from the picture on the easel: Vary, Upscale, Outpaint and Fix faces. They leave the form as it is.
import { call, fromBase64, toDataUrl } from "./api.js";
import { $, $$, ask, notify, report, setOptions } from "./dom.js";
import { shownFile, shownPicture } from "./easel.js";
import { showNewest } from "./gallery.js";
import { NO_INPUTS } from "./inputs.js";
import { randomSeed, submit } from "./jobs.js";
import { entriesOf, pickFrom, readLibrary } from "./library.js";
import { addOwn, serverHasGallery } from "./pictures.js";
import { capabilitiesOf, readSettings } from "./settings.js";
import { keep, recallOne } from "./store.js";

// What made the shown picture: {settings, warnings}, with `inputs` if this browser sent the job.
export async function readOrigin() {
    const [picture, file] = [shownPicture(), await shownFile()];
    const record =
        picture.record ?? (await recallOne(/^(job_.*)_0\.png$/.exec(picture.name)?.[1] ?? "").catch(() => null));
    if (record?.format) return { settings: record.settings, inputs: record.inputs, warnings: [] };
    const asked = call("gesso/v1/settings", { image: await toDataUrl(file) });
    if (!record) return asked.then(({ request, warnings }) => ({ settings: request, warnings }));
    // A record of the first release left some settings to that release's defaults, which its picture has.
    const { model, lora } = record.settings;
    return {
        settings: await asked.then(
            ({ request }) => ({ ...request, model, lora }),
            () => record.settings,
        ),
        inputs: record.inputs,
        warnings: [],
    };
}

// A job that starts from the picture, with its model and prompts or else the form's.
async function startFrom(more) {
    const start = await shownFile();
    const origin = (await readOrigin().catch(() => null))?.settings ?? readSettings();
    const isOffered = [...$("#model").options].some(({ value }) => value === origin.model);
    const { prompt = shownPicture().prompt, negative_prompt } = origin;
    const { model, lora, sample_params, prompt_weights, clip_skip } = isOffered ? origin : readSettings();
    const { width, height } = await createImageBitmap(start);
    const settings = {
        model,
        prompt,
        negative_prompt,
        lora,
        sample_params,
        prompt_weights,
        clip_skip,
        seed: randomSeed(),
    };
    return {
        settings: { ...settings, ...more({ width, height }, await capabilitiesOf(model)) },
        inputs: { ...NO_INPUTS, start },
    };
}

const roundedSize = ({ width, height }, { model: { size_multiple } }, scale = 1) => {
    const round = (side) => Math.max(1, Math.round((side * scale) / size_multiple)) * size_multiple;
    return { width: round(width), height: round(height) };
};

// With all that made the picture at hand, a variation seed keeps its layout. Otherwise it is repainted.
async function vary() {
    const { settings, inputs } = await readOrigin().catch(() => ({}));
    const varied = { ...settings, variation_seed: randomSeed(), variation_strength: 0.2 };
    await submit([
        inputs
            ? { settings: varied, inputs }
            : await startFrom((size, model) => ({ ...roundedSize(size, model), strength: 0.5 })),
    ]);
}

async function enlarge(upscaler) {
    const { prompt, seed, model } = shownPicture();
    notify("Upscaling…");
    const { id, images } = await call("sdcpp/v1/upscale", {
        image: await toDataUrl(await shownFile()),
        upscaler,
        save: true,
    });
    const record = {
        id,
        format: 2,
        created: Date.now(),
        settings: { prompt, seed, model },
        picture: fromBase64(images[0].b64_json),
    };
    if (!serverHasGallery) await keep(addOwn(record).record);
    $("#easel").classList.remove("browsing");
    await showNewest();
}

async function upscale() {
    const { upscalers } = await capabilitiesOf($("#model").value, true);
    const names = upscalers.filter(({ image_upscale }) => image_upscale).map(({ name }) => name);
    const method = $("#upscale-method");
    const before = method.value;
    setOptions(method, names);
    method.append(new Option("Repaint it at twice the size, for more detail", ""));
    if (names.includes(before)) method.value = before;
    method.onchange = () => ($("#upscale-strength").disabled = method.value !== "");
    method.onchange();
    if (!(await ask("#upscale-dialog"))) return;
    if (method.value) return enlarge(method.value);
    const repaint = (size, capabilities) => {
        const large = roundedSize(size, capabilities, 2);
        const tile = capabilities.defaults.ad_size; // the model's own size
        return {
            ...large,
            strength: $("#upscale-strength").valueAsNumber,
            tile: Math.max(large.width, large.height) > tile ? tile : 0,
        };
    };
    await submit([await startFrom(repaint)]);
}

async function outpaint() {
    const { naturalWidth } = $("#picture");
    for (const side of $$("#outpaint-dialog [data-side]"))
        side.value ||= /left|right/.test(side.dataset.side) ? 8 * Math.ceil(naturalWidth / 32) : 0;
    if (!(await ask("#outpaint-dialog"))) return;
    const sides = $$("#outpaint-dialog [data-side]").map(({ dataset, value }) => `${dataset.side}=${value}`);
    await submit([await startFrom(() => ({ outpaint: sides.join(), strength: 1 }))]);
}

async function fixFaces() {
    await readLibrary();
    const detector =
        entriesOf("detectors").find(({ name, ready }) => ready && /face/i.test(name)) ?? (await pickFrom("detectors"));
    if (detector) await submit([await startFrom((size) => ({ ...size, ad_only: true, ad_model: detector.name }))]);
}

for (const [id, act] of Object.entries({ vary, upscale, outpaint, "fix-faces": fixFaces }))
    $(`#${id}`).onclick = () => act().catch(report);
