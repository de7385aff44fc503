// The labelled sheet of a grid whose jobs have ended.
import { call, toDataUrl } from "./api.js";
import { addOwn, fileOf, serverHasGallery } from "./pictures.js";
import { keep, recall } from "./store.js";

const LONGEST_SIDE = 4096; // what every browser's canvas can have
const LEAST_CELL = 160; // so that a label has room

// A cell that was cancelled or deleted stays blank.
async function readCells(grid) {
    const records = (await recall()).filter((record) => record.grid?.id === grid.id && record.isDone);
    const read = async (record) => {
        const file = await fileOf({ name: `${record.id}_0.png`, record: record.picture && record });
        return { bitmap: await createImageBitmap(file), cell: record.cell, settings: record.settings };
    };
    return (await Promise.allSettled(records.map(read))).map(({ value }) => value).filter(Boolean);
}

function draw({ columns, rows }, cells) {
    const [widest, tallest] = ["width", "height"].map((side) => Math.max(...cells.map(({ bitmap }) => bitmap[side])));
    const scale = Math.min(
        Math.max(1, LEAST_CELL / widest),
        LONGEST_SIDE / (widest * (columns.length + 1)),
        LONGEST_SIDE / (tallest * rows.length + widest),
    );
    const [width, height, letter] = [widest * scale, tallest * scale, Math.max(10, (widest * scale) / 12)].map(
        Math.round,
    );
    const [left, top, gap] = [
        rows[0] ? Math.round(0.7 * width) : 0,
        columns[0] ? 2 * letter : 0,
        Math.ceil(width / 100),
    ];
    const canvas = new OffscreenCanvas(left + columns.length * (width + gap), top + rows.length * (height + gap));
    const pen = Object.assign(canvas.getContext("2d"), {
        fillStyle: "white",
        textAlign: "center",
        textBaseline: "middle",
        font: `${letter}px sans-serif`,
    });
    pen.fillRect(0, 0, canvas.width, canvas.height);
    pen.fillStyle = "black";
    columns.forEach((label, i) => pen.fillText(label, left + (i + 0.5) * (width + gap), top / 2, width - letter));
    rows.forEach((label, i) => pen.fillText(label, left / 2, top + (i + 0.5) * (height + gap), left - letter));
    for (const {
        bitmap,
        cell: [column, row],
    } of cells)
        pen.drawImage(
            bitmap,
            left + column * (width + gap),
            top + row * (height + gap),
            Math.round(bitmap.width * scale),
            Math.round(bitmap.height * scale),
        );
    return canvas.convertToBlob();
}

export async function drawSheet(grid) {
    const cells = await readCells(grid);
    if (cells.length < 2) return;
    const picture = await draw(grid, cells);
    const prompt = `Grid: ${grid.prompt}`;
    if (serverHasGallery) return call("gesso/v1/gallery/add", { image: await toDataUrl(picture), parameters: prompt });
    const record = {
        id: `grid_${grid.id}`,
        format: 2,
        created: Date.now(),
        settings: { ...cells[0].settings, prompt },
        picture,
    };
    addOwn(record);
    await keep(record);
}
