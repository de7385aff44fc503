// What the other modules share. Text from users and from the server is never parsed as markup.

export const $ = (selector) => document.querySelector(selector);
export const $$ = (selector) => [...document.querySelectorAll(selector)];
export const clone = (name) => $(`#${name}-template`).content.firstElementChild.cloneNode(true);

export function setOptions(select, names) {
    select.replaceChildren(...names.map((name) => new Option(name, name)));
}

// Shows a blob in an <img>, or hides the element. The URL of its last blob is released.
export function setPicture(img, blob) {
    URL.revokeObjectURL(img.src);
    img.hidden = !blob;
    if (blob) img.src = URL.createObjectURL(blob);
    else img.removeAttribute("src");
}

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function sizeText(bytes) {
    const power = bytes >= 2 ** 30 ? 3 : bytes >= 2 ** 20 ? 2 : 1;
    return `${(bytes / 1024 ** power).toFixed(1)} ${"KMG"[power - 1]}iB`;
}

export function download(name, blob) {
    const href = URL.createObjectURL(blob);
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// Shows a dialog, and gives whether its form was submitted.
export function ask(selector) {
    const dialog = Object.assign($(selector), { returnValue: "" });
    dialog.showModal();
    return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "go")));
}

const NOTICE_MS = 10000;

// An error stays until it is dismissed or the next job starts. The same text is never shown twice.
export function notify(text, { error = false, undo, undoLabel = "Undo" } = {}) {
    $$("#notices > div")
        .find((old) => old.firstElementChild.textContent === text)
        ?.remove();
    const notice = clone("notice");
    const [words, undoButton] = notice.children;
    words.textContent = text;
    notice.classList.toggle("error", error);
    undoButton.hidden = !undo;
    Object.assign(undoButton, { onclick: undo, textContent: undoLabel });
    notice.onclick = (event) => event.target.matches("button") && notice.remove();
    $("#notices").append(notice);
    ($("dialog[open]") ?? document.body).append($("#notices")); // all else is behind a dialog
    if (!error) setTimeout(() => notice.remove(), NOTICE_MS);
}

addEventListener("close", () => document.body.append($("#notices")), true);

export const report = (error) => notify(error.message, { error: true });

export function clearErrors() {
    for (const notice of $$("#notices .error")) notice.remove();
}
