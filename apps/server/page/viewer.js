// One picture, or two side by side, to zoom into. Both follow the same zoom and the same place.
import { $, $$, clone, setPicture } from "./dom.js";
import { describe } from "./easel.js";
import { fileOf } from "./pictures.js";
import { makeZoomable } from "./zoom.js";

const panes = $("#panes");
const setZoom = makeZoomable(
    $("#viewer-zoom"),
    () => $$("#panes .pane"),
    () => true,
);

panes.addEventListener(
    "scroll",
    ({ target }) => {
        for (const other of $$("#panes .pane"))
            if (Math.abs(other.scrollLeft - target.scrollLeft) + Math.abs(other.scrollTop - target.scrollTop) > 1)
                other.scrollTo(target.scrollLeft, target.scrollTop);
    },
    true,
);

export async function openViewer(pictures) {
    if (pictures.length === 0) return;
    const files = await Promise.all(pictures.map(fileOf));
    for (const img of $$("#panes img")) setPicture(img, null);
    panes.replaceChildren(
        ...pictures.map((picture, index) => {
            const figure = clone("pane");
            setPicture(figure.querySelector("img"), files[index]);
            figure.querySelector("img").alt = picture.prompt || picture.name;
            figure.querySelector("figcaption").textContent = [describe(picture), picture.prompt]
                .filter(Boolean)
                .join(" · ");
            return figure;
        }),
    );
    $("#viewer").showModal();
    setZoom(1);
}
