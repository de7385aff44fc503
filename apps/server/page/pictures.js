// The gallery's pictures, newest first. The server has them, and gives them a page at a time. Those that it did not
// save are in the browser: a first release's, and all of a server that saves nothing.
// A picture is {name, written, starred, prompt, ...}, with its `record` if it is the browser's.
import { call, fetchBlob } from "./api.js";
import { forget, keep } from "./store.js";

const GALLERY = "gesso/v1/gallery";
const PAGE = 200;
const MOST_NAMES = 2000; // in a request
const MOST_THUMBNAILS = 1000;

let own = []; // the browser's
let query = { q: "", starred: false };
let view = { before: [], after: [], total: 0, pages: new Map() }; // `total` and `pages` are the server's
let searches = 0;
const thumbnails = new Map(); // promises of blobs, the last to be used at the end

export let serverHasGallery = true;

const pathOf = (route, values) => `${GALLERY}${route}?${new URLSearchParams(values)}`;

export function addOwn(record) {
    const { prompt, seed, model, sample_params: sampling } = record.settings;
    const about = { prompt, seed, model, steps: sampling?.sample_steps, cfg: sampling?.guidance?.txt_cfg };
    const picture = { name: record.id, written: record.created, starred: Boolean(record.starred), record, ...about };
    own = [...own, picture].sort((a, b) => b.written - a.written);
    return picture;
}

function isWanted({ prompt, model, seed, starred }) {
    const text = `${prompt} ${model} ${seed}`.toLowerCase();
    return (
        (starred || !query.starred) &&
        query.q
            .toLowerCase()
            .split(/\s+/)
            .every((word) => text.includes(word))
    );
}

// Gives how many files the server has yet to read, or null if a later search has begun.
export async function search(changes = {}) {
    const turn = ++searches;
    query = { ...query, ...changes };
    const { total, unread, pictures } = await call(pathOf("", query)).catch((error) => {
        if (error.status !== 404) throw error;
        serverHasGallery = false;
        return { total: 0, unread: 0, pictures: [] };
    });
    if (turn !== searches) return null;
    const wanted = own.filter(isWanted);
    const before = wanted.filter(({ written }) => written > (pictures[0]?.written ?? 0));
    view = { before, after: wanted.slice(before.length), total, pages: new Map([[0, pictures]]) };
    return unread;
}

export const count = () => view.before.length + view.total + view.after.length;

// Undefined past the end.
export async function pictureAt(index) {
    const { before, after, total, pages } = view;
    const place = index - before.length;
    if (place < 0 || place >= total) return place < 0 ? before[index] : after[place - total];
    const offset = place - (place % PAGE);
    if (!pages.has(offset)) {
        pages.set(
            offset,
            call(pathOf("", { ...query, offset })).then(({ pictures }) => pictures),
        );
        pages.get(offset).catch(() => pages.delete(offset));
    }
    return (await pages.get(offset))[place % PAGE];
}

export const fileOf = async ({ name, record }) => record?.picture ?? fetchBlob(pathOf("/picture", { name }));

export function thumbnailOf({ name, written, record }) {
    if (record) return Promise.resolve(record.picture);
    const key = `${written} ${name}`;
    const blob = thumbnails.get(key) ?? fetchBlob(pathOf("/thumbnail", { name }));
    thumbnails.delete(key);
    thumbnails.set(key, blob);
    blob.catch(() => thumbnails.delete(key));
    if (thumbnails.size > MOST_THUMBNAILS) thumbnails.delete(thumbnails.keys().next().value);
    return blob;
}

// The server's among them, as bodies for its routes.
function batches(pictures) {
    const names = pictures.filter(({ record }) => !record).map(({ name }) => name);
    const bodies = [];
    while (names.length > 0) bodies.push({ names: names.splice(0, MOST_NAMES) });
    return bodies;
}

export async function star(pictures, starred) {
    for (const body of batches(pictures)) await call(`${GALLERY}/star`, { ...body, starred });
    for (const picture of pictures) {
        picture.starred = starred;
        if (picture.record) await keep(Object.assign(picture.record, { starred }));
    }
}

// Gives the function that brings them back.
export async function remove(pictures) {
    const tickets = [];
    for (const body of batches(pictures)) tickets.push(await call(`${GALLERY}/delete`, body));
    const records = pictures.map(({ record }) => record).filter(Boolean);
    own = own.filter(({ record }) => !records.includes(record));
    await Promise.all(records.map(forget));
    return async () => {
        records.forEach(addOwn);
        await Promise.all([...records.map(keep), ...tickets.map((ticket) => call(`${GALLERY}/undelete`, ticket))]);
    };
}

export function fileNameOf({ name, prompt, seed, record }) {
    const words = prompt?.toLowerCase().match(/[\p{L}\p{N}]{1,16}/gu);
    if (!words && !record) return name.split("/").pop();
    return `${[...(words ?? []).slice(0, 5), seed].filter(Boolean).join("-")}.${record ? "png" : name.split(".").pop()}`;
}

// Gives [name, blob] for each file to download: a ZIP file of the server's, and the browser's one by one.
export async function* exportsOf(pictures) {
    for (const body of batches(pictures)) yield ["pictures.zip", await fetchBlob(`${GALLERY}/export`, body)];
    for (const picture of pictures) if (picture.record) yield [fileNameOf(picture), picture.record.picture];
}
