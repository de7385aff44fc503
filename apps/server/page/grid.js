// A grid: one job for each pair of values of two settings, all from one seed.
import { call } from "./api.js";
import { $, $$ } from "./dom.js";
import { bodyOf, randomSeed } from "./jobs.js";
import { settingsFor, set } from "./settings.js";

const MOST_CELLS = 400;
const NUMBERS = ["sample_params.guidance.txt_cfg", "sample_params.sample_steps", "seed", "strength", "lora"];

// 1-5, 1-9(+2) and 1-10[4], as in A1111.
function expandRange(text) {
    const match = /^(-?[\d.]+)\s*-\s*(-?[\d.]+)\s*(?:\(([+-]?[\d.]+)\)|\[(\d+)\])?$/.exec(text);
    if (!match) return [text];
    const [from, to, given, count] = match.slice(1).map(Number);
    const step = count ? (to - from) / Math.max(count - 1, 1) : given || Math.sign(to - from) || 1;
    const length = count || Math.floor((to - from) / step + 1e-9) + 1;
    if (!(length > 0 && length <= MOST_CELLS)) throw new Error(`The range ${text} has no values, or too many.`);
    return Array.from({ length }, (_, i) => String(Number((from + i * step).toFixed(8))));
}

// Values are separated by commas, and one that has a comma is in quotes.
function readAxis(axis) {
    const [select, input] = axis.querySelectorAll("select, input");
    const texts = [...input.value.matchAll(/\s*"([^"]*)"\s*|[^,]+/g)].map(([all, quoted]) => quoted ?? all.trim());
    if (!select.value) return { values: [""] };
    if (texts.length === 0) throw new Error(`Give the grid some values for ${select.selectedOptions[0].text}.`);
    return {
        path: select.value,
        title: select.selectedOptions[0].text,
        values: NUMBERS.includes(select.value) ? texts.flatMap(expandRange) : texts,
    };
}

function apply(settings, inputs, { path, values }, value) {
    if (path === "replace") {
        if (!`${settings.prompt}\n${settings.negative_prompt}`.includes(values[0]))
            throw new Error(`The prompt has no "${values[0]}" to replace.`);
        for (const name of ["prompt", "negative_prompt"]) settings[name] = settings[name].split(values[0]).join(value);
    } else if (path === "lora") {
        if (settings.lora.length === 0) throw new Error("Add a LoRA for the grid to vary.");
        if (!Number.isFinite(Number(value))) throw new Error(`A LoRA's strength is a number, not ${value}.`);
        settings.lora.at(-1).multiplier = Number(value);
    } else if (path === "strength" && !inputs.start) throw new Error("Strength needs a start picture.");
    else if (path) set(settings, path, value);
}

export const hasGrid = () => $$(".axis select").some(({ value }) => value);

// Every cell is planned first, so a bad value is refused before any is painted. Those of one model run together.
export async function gridJobs(inputs) {
    const [across, down] = $$(".axis").map(readAxis);
    if (across.path === down.path) throw new Error("The grid's rows and columns need different settings.");
    if (across.values.length * down.values.length > MOST_CELLS)
        throw new Error(`A grid has at most ${MOST_CELLS} pictures.`);
    const labels = ({ path, title, values }) =>
        values.map((value) => (!path || ["model", "replace"].includes(path) ? value : `${title} ${value}`));
    const grid = { id: randomSeed(), columns: labels(across), rows: labels(down), prompt: $("#prompt").value };
    const jobs = [];
    for (const [row, y] of down.values.entries())
        for (const [column, x] of across.values.entries()) {
            const settings = await settingsFor(across.path === "model" ? x : down.path === "model" ? y : null);
            settings.seed = settings.seed === -1 ? grid.id : settings.seed;
            apply(settings, inputs, across, x);
            apply(settings, inputs, down, y);
            jobs.push({ settings, inputs, grid, cell: [column, row] });
            await call("gesso/v1/plan", await bodyOf(jobs.at(-1)));
        }
    return across.path === "model" ? jobs.sort((a, b) => a.cell[0] - b.cell[0]) : jobs;
}

for (const axis of $$(".axis")) {
    const [select, input] = axis.querySelectorAll("select, input");
    select.append(...$("#axes-template").content.cloneNode(true).children);
    select.onchange = () => {
        const names =
            $("#form").elements[select.value]?.options ?? (select.value === "model" ? $("#model").options : []);
        input.value =
            select.selectedOptions[0].dataset.example ??
            [...names]
                .slice(0, 3)
                .map(({ value }) => value)
                .join(", ");
        $("#generate span").textContent = hasGrid() ? "Generate grid" : "Generate";
    };
}
