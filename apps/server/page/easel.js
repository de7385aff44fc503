// The picture in the middle, with its caption.
import { $, plural, setPicture } from "./dom.js";
import { fileNameOf, fileOf } from "./pictures.js";

let shown = null; // {picture, file}: the second is a promise

export const shownPicture = () => shown?.picture;
export const shownFile = () => shown.file;

export function describe({ model, seed, steps, sampler, cfg }) {
    const parts = [
        model,
        seed && `seed ${seed}`,
        steps && plural(Number(steps), "step"),
        sampler,
        cfg && `CFG ${Number(cfg)}`,
    ];
    return parts.filter(Boolean).join(" · ");
}

export async function showOnEasel(picture) {
    const isSame = picture && picture.name === shown?.picture.name && picture.written === shown.picture.written;
    shown = picture && { picture, file: isSame ? shown.file.catch(() => fileOf(picture)) : fileOf(picture) };
    $("#caption").hidden = !picture;
    $("#empty").hidden = Boolean(picture);
    if (!picture) return setPicture($("#picture"), null);
    $("#star").ariaPressed = picture.starred;
    $("#picture").alt = $("#caption-prompt").textContent = $("#caption-prompt").title = picture.prompt || picture.name;
    $("#caption-settings").textContent = describe(picture);
    const mine = shown;
    const file = await mine.file;
    if (shown !== mine) return;
    $("#picture").onload = ({ target: { naturalWidth, naturalHeight } }) =>
        ($("#caption-settings").textContent = [`${naturalWidth} × ${naturalHeight}`, describe(picture)]
            .filter(Boolean)
            .join(" · "));
    setPicture($("#picture"), file);
    Object.assign($("#download"), { href: $("#picture").src, download: fileNameOf(picture) });
}
