// This page's jobs, a picture each: sending them, following them, and cancelling.
import { call, fromBase64 } from "./api.js";
import { $, notify, report, setPicture } from "./dom.js";
import { showNewest } from "./gallery.js";
import { encodeInputs } from "./inputs.js";
import { addOwn, serverHasGallery } from "./pictures.js";
import { showQueue } from "./queue.js";
import { drawSheet } from "./sheet.js";
import { forget, keep } from "./store.js";

const POLL_MS = 150;
const RETRY_MS = 2000;
const PASSING = [0, 429, 503]; // statuses of a server that may yet answer
const STAGES = { load: "Loading weights", encode: "Encoding", decode: "Decoding" };

const waiting = new Map(); // records, by id
const unsent = []; // jobs that the server has no room for yet
const stopped = new Set(); // ids
let isWatching = false;
let isSending = false;
let shownPreview = null;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const pathOf = (id) => `sdcpp/v1/jobs/${id}`;
export const randomSeed = () => String(crypto.getRandomValues(new Uint32Array(1))[0]);

function stop(id) {
    stopped.add(id);
    return call(`${pathOf(id)}/cancel`, {}).catch(report);
}

function describe({ status, queue_position, cancel_requested, progress }) {
    if (cancel_requested) return "Cancelling";
    if (status === "queued") return `Number ${queue_position} in the queue`;
    if (progress?.stage !== "sample") return STAGES[progress?.stage] ?? "Starting";
    const { step, total_steps, s_per_it } = progress;
    const left = s_per_it > 0 ? ` · ${Math.ceil((total_steps - step) * s_per_it)} s left` : "";
    return `Step ${step} of ${total_steps}${left}`;
}

function showPreview(text) {
    if (text !== shownPreview) setPicture($("#preview"), text && fromBase64(text));
    shownPreview = text;
}

function show(words, fraction) {
    const more = waiting.size + unsent.length - 1;
    const text = more > 0 ? `${words} · ${more} more` : words;
    if ($("#status").textContent !== text) $("#status").textContent = text; // a screen reader speaks each change
    $("#progress").value = fraction;
    document.title = `${Math.round(100 * fraction)}% · Gesso`;
}

// ---- A job's end ----

// The record stays for the pictures that went into the job. The browser keeps the result if the server has not.
async function keepResult(record, { result, warnings }) {
    const isSaved = serverHasGallery && !warnings.some((warning) => warning.includes("is not saved"));
    const picture = isSaved ? undefined : fromBase64(result.images[0].b64_json);
    const done = { ...record, picture, isDone: true };
    if (picture) addOwn(done);
    await keep(done).catch(report);
    await showNewest();
}

async function finish(record, job) {
    for (const warning of job.warnings) notify(warning);
    if (job.result) await keepResult(record, job);
    else await forget(record).catch(report);
    if (!job.result && job.status === "failed") report(job.error);
    else if (!job.result && stopped.has(record.id)) notify("Cancelled.");
    else if (!job.result) {
        const { settings, inputs } = record; // so that one click asks for it again
        const undo = () => submit([{ settings, inputs }]);
        notify(`Seed ${settings.seed} was not made. ${job.error.message}`, {
            error: true,
            undo,
            undoLabel: "Try again",
        });
    }
    waiting.delete(record.id);
    showPreview(null);
    if (record.grid && ![...waiting.values(), ...unsent].some(({ grid }) => grid?.id === record.grid.id))
        await drawSheet(record.grid).then(showNewest).catch(report);
}

// A job that the server has forgotten may still have saved its picture.
async function fetchJob(id) {
    const unless = (statuses) => (error) => (statuses.includes(error.status) ? null : Promise.reject(error));
    const job = await call(pathOf(id)).catch(unless([404, 410]));
    const result = job ? null : await call(`gesso/v1/saved/${id}`).catch(unless([404]));
    return job ?? { result, warnings: [], error: { message: "The server no longer has it." } };
}

// ---- Following ----

async function look() {
    const { jobs } = await call("gesso/v1/queue");
    showQueue(jobs, stop);
    const listed = jobs.map(({ id }) => id).filter((id) => waiting.has(id));
    for (const record of [...waiting.values()].filter(({ id }) => listed.indexOf(id) <= 0)) {
        const job = await fetchJob(record.id);
        if (job.status !== "queued" && job.status !== "generating") {
            await finish(record, job);
        } else if (record.id === (listed[0] ?? record.id)) {
            show(describe(job), job.progress?.fraction ?? 0);
            showPreview(job.preview?.b64_json ?? null);
        }
    }
}

// A server that does not answer may come back, so only Cancel gives up on it. The records stay for a reload.
async function watch() {
    if (isWatching) return;
    isWatching = true;
    $("#running").hidden = $("#cancel").disabled = false;
    show("Starting", 0);
    while (waiting.size + unsent.length > 0) {
        try {
            await look();
            await pause(waiting.size + unsent.length > 0 ? POLL_MS : 0);
        } catch (error) {
            if (!PASSING.includes(error.status) || [...waiting.keys()].every((id) => stopped.has(id))) {
                report(error);
                waiting.clear();
            }
            show(`${error.message} Trying again`, 0);
            await pause(RETRY_MS);
        }
    }
    isWatching = false;
    $("#running").hidden = $("#cancel").disabled = true;
    $("#queue").open = false;
    document.title = "Gesso";
}

export function follow(record) {
    waiting.set(record.id, record);
    watch();
}

// ---- Sending ----

export async function bodyOf({ settings, inputs }) {
    return {
        ...settings,
        ...(await encodeInputs(inputs)),
        batch_count: 1,
        output_format: "png",
        preview: "proj",
        save: true,
    };
}

async function sendFirst() {
    const job = unsent[0];
    const { id } = await call("sdcpp/v1/img_gen", await bodyOf(job));
    const record = { ...job, id, format: 2, created: performance.timeOrigin + performance.now() };
    if (unsent[0] === job) unsent.shift();
    else stop(id); // Cancel was pressed meanwhile
    await keep(record).catch(report);
    follow(record);
}

// Each is {settings, inputs}, and perhaps `grid` and `cell`. One that is refused takes those after it along.
export async function submit(jobs) {
    $("#easel").classList.remove("browsing");
    unsent.push(...jobs);
    if (isSending) return;
    for (isSending = true; unsent.length > 0; )
        await sendFirst().catch((error) => {
            if (error.status === 429) {
                watch();
                return pause(RETRY_MS);
            }
            unsent.length = 0;
            report(error);
        });
    isSending = false;
}

// Newest first, so that none starts only to be stopped.
export async function cancel() {
    unsent.length = 0;
    for (const id of [...waiting.keys()].reverse()) await stop(id);
}

addEventListener("beforeunload", (event) => unsent.length > 0 && event.preventDefault());
