// The memory plan of the present settings, as a bar for each device, or the reason why they cannot run.
import { call } from "./api.js";
import { $, clone, sizeText } from "./dom.js";
import { encodeInputs, readInputs } from "./inputs.js";
import { readSettings } from "./settings.js";

const SETTLE_MS = 250;
const SHARES = { overhead: "driver", work: "work", ring: "streaming", vector: "norms", resident: "weights" };

let timer;
let latest = 0;

function deviceChart(device) {
    const chart = clone("device");
    const { name, description, planned_bytes, available_bytes } = device;
    Object.assign(chart.querySelector("h2"), { textContent: `Memory on ${name}`, title: description });
    chart.querySelector("span").textContent = `${sizeText(planned_bytes)} of ${sizeText(available_bytes)}`;
    for (const [share, title] of Object.entries(SHARES)) {
        const bytes = device[`${share}_bytes`];
        if (!bytes) continue;
        const part = chart.querySelector(".bar").appendChild(document.createElement("div"));
        const key = chart.querySelector(".legend").appendChild(document.createElement("li"));
        part.className = key.className = share;
        part.style.width = `${(100 * bytes) / Math.max(planned_bytes, available_bytes)}%`;
        key.textContent = `${title} ${sizeText(bytes)}`;
    }
    return chart;
}

function streaming(stages) {
    const bytes = stages.find(({ name }) => name === "step")?.streamed_bytes;
    return bytes ? [`${sizeText(bytes)} of weights do not fit, and are read again in each step.`] : [];
}

async function refresh() {
    const turn = ++latest;
    let plan;
    try {
        plan = await call("gesso/v1/plan", { ...readSettings(), ...(await encodeInputs(readInputs())) });
    } catch (error) {
        plan = { refused: true, devices: [], stages: [], warnings: [error.message] };
    }
    if (turn !== latest) return;
    $("#devices").replaceChildren(...plan.devices.map(deviceChart));
    $("#plan-note").textContent = [...plan.warnings, ...streaming(plan.stages)].join("\n");
    $("#plan-note").classList.toggle("bad", Boolean(plan.refused));
}

export function planSoon() {
    clearTimeout(timer);
    timer = setTimeout(refresh, SETTLE_MS);
}
