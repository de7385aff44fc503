// The grid of thumbnails, with search and selection. Only the rows in view exist, so it is as quick with any number.
import { $, clone, download, notify, plural, report, setPicture } from "./dom.js";
import { showOnEasel, shownPicture } from "./easel.js";
import { count, exportsOf, pictureAt, remove, search, star, thumbnailOf } from "./pictures.js";
import { openViewer } from "./viewer.js";

const SETTLE_MS = 200;
const SPARE_ROWS = 2;

const gallery = $("#gallery");
const cells = new Map(); // by index
const marked = new Map(); // the selected pictures, by name
let active = 0; // the index that the keys move
let columns = 1;
let side = 100;

const isSelecting = () => !$("#selection").hidden;

function markCell(cell) {
    const { picture } = cell;
    if (!picture) return;
    cell.ariaSelected = isSelecting() ? marked.has(picture.name) : picture.name === shownPicture()?.name;
    cell.classList.toggle("starred", picture.starred);
}

async function fillCell(cell, index) {
    const picture = await pictureAt(index);
    if (!picture || !cell.isConnected) return;
    const isSame = cell.picture?.name === picture.name && cell.picture.written === picture.written;
    cell.picture = picture;
    cell.ariaLabel = cell.title = picture.prompt?.slice(0, 300) || picture.name;
    markCell(cell);
    const blob = isSame ? undefined : await thumbnailOf(picture).catch(() => null);
    if (!isSame && cell.isConnected && cell.picture.name === picture.name) setPicture(cell.firstElementChild, blob);
}

// `anew` is for when the pictures have changed.
function draw(anew = false) {
    const least = parseFloat(getComputedStyle(gallery).getPropertyValue("--thumbnail"));
    columns = Math.max(1, Math.floor(gallery.clientWidth / least));
    side = Math.max(1, Math.floor(gallery.clientWidth / columns));
    gallery.style.setProperty("--side", `${side}px`);
    gallery.style.setProperty("--rows", Math.ceil(count() / columns));
    const first = Math.max(0, Math.floor(gallery.scrollTop / side) - SPARE_ROWS) * columns;
    const end = Math.min(
        count(),
        (Math.ceil((gallery.scrollTop + gallery.clientHeight) / side) + SPARE_ROWS) * columns,
    );
    for (const [index, cell] of cells)
        if (index < first || index >= end) {
            setPicture(cell.firstElementChild, null);
            cell.remove();
            cells.delete(index);
        }
    for (let index = end - 1; index >= first; index--) {
        const isNew = !cells.has(index);
        if (isNew) cells.set(index, gallery.insertBefore(clone("thumbnail"), cells.get(index + 1) ?? null));
        const cell = Object.assign(cells.get(index), {
            id: `picture-${index}`,
            index,
            ariaPosInSet: index + 1,
            ariaSetSize: count(),
        });
        cell.style.translate = `${(index % columns) * side}px ${Math.floor(index / columns) * side}px`;
        cell.classList.toggle("active", index === active);
        if (isNew || anew) fillCell(cell, index).catch(report);
        markCell(cell);
    }
    if (cells.has(active)) gallery.setAttribute("aria-activedescendant", `picture-${active}`);
    else gallery.removeAttribute("aria-activedescendant");
    $("#gallery-count").textContent = isSelecting() ? `${marked.size} selected` : plural(count(), "picture");
    $("#compare").disabled = marked.size !== 2;
    for (const button of [$("#export"), $("#delete-selected")]) button.disabled = marked.size === 0;
}

// A large folder is read over several searches.
export async function refresh(changes) {
    const unread = await search(changes);
    if (unread === null) return;
    if (changes) gallery.scrollTop = active = 0;
    $("#gallery-note").textContent = unread > 0 ? `Reading ${plural(unread, "more file")}…` : "";
    draw(true);
    if (unread > 0) refresh().catch(report);
}

// A picture that the user picks stays on the easel, also as jobs finish.
async function goTo(index, isBrowsing = true) {
    active = Math.max(0, Math.min(index, count() - 1));
    const top = Math.floor(active / columns) * side;
    gallery.scrollTop = Math.min(top, Math.max(gallery.scrollTop, top + side - gallery.clientHeight));
    const [wanted, picture] = [active, await pictureAt(active)];
    if (wanted !== active) return;
    if (isBrowsing) $("#easel").classList.add("browsing");
    const shown = showOnEasel(picture);
    draw();
    await shown;
}

export async function showNewest() {
    await refresh();
    if (!$("#easel").classList.contains("browsing")) await goTo(0, false);
}

function setSelecting(selecting) {
    $("#select").textContent = selecting ? "Done" : "Select";
    $("#selection").hidden = !selecting;
    marked.clear();
    draw();
}

async function mark(from, to, toggles = false) {
    if (!isSelecting()) setSelecting(true);
    for (let index = Math.min(from, to); index <= Math.max(from, to); index++) {
        const picture = await pictureAt(index);
        if (picture && !(toggles && marked.delete(picture.name))) marked.set(picture.name, picture);
    }
    draw();
}

export async function deletePictures(pictures) {
    if (pictures.length === 0) return;
    const bringBack = await remove(pictures);
    const undo = () =>
        bringBack()
            .then(() => refresh())
            .then(() => goTo(active))
            .catch(report);
    notify(`Deleted ${plural(pictures.length, "picture")}.`, { undo });
    marked.clear();
    await refresh();
    await goTo(active);
}

export async function toggleStar(picture) {
    if (!picture) return;
    await star([picture], !picture.starred);
    await Promise.all([showOnEasel(picture), refresh()]);
}

const chosen = () => (isSelecting() ? [...marked.values()] : [shownPicture()].filter(Boolean));

gallery.onclick = async (event) => {
    const index = event.target.closest("[role=option]")?.index;
    if (index === undefined) return;
    if (event.shiftKey) await mark(active, index);
    else if (event.ctrlKey || event.metaKey || isSelecting()) await mark(index, index, true);
    else if ($("#widen").ariaPressed === "true") $("#widen").click();
    goTo(index).catch(report);
};

gallery.onkeydown = (event) => {
    const rows = Math.max(1, Math.floor(gallery.clientHeight / side)) * columns;
    const moves = {
        ArrowLeft: -1,
        ArrowRight: 1,
        ArrowUp: -columns,
        ArrowDown: columns,
        PageUp: -rows,
        PageDown: rows,
        Home: -count(),
        End: count(),
    };
    const actions = {
        " ": () => mark(active, active, true),
        Enter: () => openViewer(chosen().slice(0, 2)),
        Delete: () => deletePictures(chosen()),
        s: () => toggleStar(shownPicture()),
    };
    const act = event.key in moves ? () => goTo(active + moves[event.key]) : actions[event.key];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act().catch(report);
};

gallery.onscroll = () => draw();
new ResizeObserver(() => draw()).observe(gallery);

let timer;
$("#search").oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => refresh({ q: target.value }).catch(report), SETTLE_MS);
};
$("#only-starred").onclick = ({ currentTarget: button }) => {
    button.ariaPressed = button.ariaPressed !== "true";
    refresh({ starred: button.ariaPressed === "true" }).catch(report);
};
$("#widen").onclick = ({ currentTarget: button }) => (button.ariaPressed = $("main").classList.toggle("wide"));
$("#select").onclick = () => setSelecting(!isSelecting());
$("#select-all").onclick = () => mark(0, count() - 1).catch(report);
$("#compare").onclick = () => openViewer(chosen()).catch(report);
$("#delete-selected").onclick = () => deletePictures(chosen()).catch(report);
$("#export").onclick = async () => {
    try {
        for await (const [name, blob] of exportsOf(chosen())) download(name, blob);
    } catch (error) {
        report(error);
    }
};
