// The dialog in which a mask is painted, by pointer or keyboard.
import { $, setPicture } from "./dom.js";
import { makeZoomable } from "./zoom.js";

const LONGEST_SIDE = 2048; // the server resizes a mask to its picture
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const canvas = $("#mask");
const pen = canvas.getContext("2d", { willReadFrequently: true });
const size = $("#brush-size");
const setZoom = makeZoomable(
    $("#mask-zoom"),
    () => [$("#mask-pane")],
    ({ buttons }) => buttons === 4 || $("#move").checked,
);

let base; // the mask that the dialog opened with, or null
let edits; // each a list of functions that draw; undoing replays all but the last
let at; // the brush, in the canvas's pixels
let stroking = false;
let paint;
let onEdit;

const brushPixels = () => (size.value / 100) * Math.max(canvas.width, canvas.height);

// A chequer of light and dark, which shows on any picture.
function makePaint() {
    const cell = Math.ceil(Math.max(canvas.width, canvas.height) / 64);
    const tile = new OffscreenCanvas(2 * cell, 2 * cell).getContext("2d");
    Object.assign(tile, { fillStyle: "#9fe8ff" }).fillRect(0, 0, 2 * cell, 2 * cell);
    for (const corner of [0, cell]) Object.assign(tile, { fillStyle: "#0a4fa8" }).fillRect(corner, corner, cell, cell);
    return pen.createPattern(tile.canvas, "repeat");
}

function replay() {
    pen.globalCompositeOperation = "source-over";
    clear();
    if (base) pen.drawImage(base, 0, 0, canvas.width, canvas.height);
    for (const draw of edits.flat()) draw();
    $("#mask-undo").disabled = edits.length === 0;
}

function record(draw, continued = false) {
    if (!continued) edits.push([]);
    edits.at(-1).push(draw);
    draw();
    $("#mask-undo").disabled = false;
    if (!stroking) onEdit();
}

function undo() {
    edits.pop();
    stroking = false;
    replay();
    onEdit();
}

function clear() {
    pen.clearRect(0, 0, canvas.width, canvas.height);
}

function invert() {
    Object.assign(pen, { globalCompositeOperation: "xor", fillStyle: paint });
    pen.fillRect(0, 0, canvas.width, canvas.height);
}

function moveBrush([x, y]) {
    at = [x, y];
    $("#brush").hidden = false;
    Object.assign($("#brush").style, {
        left: `${(100 * x) / canvas.width}%`,
        top: `${(100 * y) / canvas.height}%`,
        width: `${(100 * brushPixels()) / canvas.width}%`,
    });
}

function paintTo(to, continued) {
    const from = at;
    const style = {
        globalCompositeOperation: $("#erase").checked ? "destination-out" : "source-over",
        lineWidth: brushPixels(),
        lineCap: "round",
        strokeStyle: paint,
    };
    record(() => {
        Object.assign(pen, style);
        pen.beginPath();
        pen.moveTo(...from);
        pen.lineTo(to[0] + 0.01, to[1]); // a line of no length may be dropped
        pen.stroke();
    }, continued);
    moveBrush(to);
}

function pointOf({ clientX, clientY }) {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    return [((clientX - left) * canvas.width) / width, ((clientY - top) * canvas.height) / height];
}

canvas.onpointerdown = (event) => {
    if (event.button !== 0 || !event.isPrimary || $("#move").checked) return;
    canvas.setPointerCapture(event.pointerId);
    stroking = true;
    moveBrush(pointOf(event));
    paintTo(at, false);
};
canvas.onpointermove = (event) => {
    if (!event.isPrimary) return;
    if (stroking) paintTo(pointOf(event), true);
    else moveBrush(pointOf(event));
};
canvas.onlostpointercapture = () => {
    stroking = false;
    onEdit();
};
canvas.onpointerleave = () => ($("#brush").hidden = true);
size.oninput = () => moveBrush(at);

canvas.onkeydown = (event) => {
    const { key, shiftKey, ctrlKey, metaKey, repeat } = event;
    if (ctrlKey || metaKey) return;
    if (key in ARROWS) {
        const sides = [canvas.width, canvas.height];
        const to = at.map((v, i) => Math.max(0, Math.min(sides[i], v + (ARROWS[key][i] * brushPixels()) / 2)));
        if (shiftKey) paintTo(to, repeat && edits.length > 0);
        else moveBrush(to);
        $("#brush").scrollIntoView({ block: "nearest", inline: "nearest" });
    } else if (key === " ") paintTo(at, false);
    else if (key === "e") $("#erase").click();
    else if (key === "[" || key === "]") {
        size.stepUp(key === "]" ? 4 : -4);
        moveBrush(at);
    } else return;
    event.preventDefault();
};
$("#mask-dialog").onkeydown = ({ key, ctrlKey, metaKey }) => {
    if (key === "z" && (ctrlKey || metaKey)) undo();
};
$("#mask-undo").onclick = undo;
$("#mask-invert").onclick = () => record(invert);
$("#mask-clear").onclick = () => record(clear);

// Null if nothing is painted.
async function readLayer() {
    const { data } = pen.getImageData(0, 0, canvas.width, canvas.height);
    const painted = data.some((value, index) => index % 4 === 3 && value > 127);
    return painted ? new Promise((resolve) => canvas.toBlob(resolve)) : null;
}

// Gives the layer once the dialog closes. Until then `keep` gets it after each edit, or each run of quick ones.
export async function paintMask(picture, mask, keep, title = "Paint over what should change") {
    let [kept, isDue] = [Promise.resolve(), false];
    onEdit = () => {
        if (isDue) return;
        isDue = true;
        kept = kept.then(async () => {
            isDue = false;
            keep(await readLayer());
        });
    };
    const img = $("#mask-picture");
    setPicture(img, picture);
    await img.decode();
    const scale = Math.min(1, LONGEST_SIDE / Math.max(img.naturalWidth, img.naturalHeight));
    canvas.width = Math.ceil(img.naturalWidth * scale);
    canvas.height = Math.ceil(img.naturalHeight * scale);
    $("#mask-title").textContent = title;
    $("#mask-pane").style.setProperty("--ratio", canvas.width / canvas.height);
    base = mask && (await createImageBitmap(mask));
    paint = makePaint();
    edits = [];
    replay();
    moveBrush([canvas.width / 2, canvas.height / 2]);
    $("#erase").checked = $("#move").checked = false;

    $("#mask-dialog").showModal();
    setZoom(1);
    await new Promise((resolve) => ($("#mask-dialog").onclose = resolve));
    await kept;
    return readLayer();
}

// The layer as the server reads it, white on black, in a data URL.
export async function flattenMask(mask) {
    const layer = await createImageBitmap(mask);
    const flat = Object.assign(document.createElement("canvas"), { width: layer.width, height: layer.height });
    const context = flat.getContext("2d");
    context.drawImage(layer, 0, 0);
    for (const [globalCompositeOperation, fillStyle] of [
        ["source-in", "white"],
        ["destination-over", "black"],
    ])
        Object.assign(context, { globalCompositeOperation, fillStyle }).fillRect(0, 0, flat.width, flat.height);
    return flat.toDataURL();
}
