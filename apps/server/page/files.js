// The three ways in which a file arrives: chosen, dropped or pasted.
import { $, $$, report } from "./dom.js";

// `uses` has an async function for each data-choose and data-drop name. `usual()` names the one for a paste.
export function acceptFiles(uses, usual) {
    const chooser = $("#file");
    const overlay = $("#drop");

    async function take(use, files) {
        for (const file of [...files].slice(0, use === "reference" ? Infinity : 1)) await uses[use](file).catch(report);
    }

    for (const button of $$("[data-choose]"))
        button.onclick = () => {
            chooser.value = "";
            chooser.multiple = button.dataset.choose === "reference";
            chooser.onchange = () => take(button.dataset.choose, chooser.files);
            chooser.click();
        };

    document.onpaste = (event) => {
        const { files } = event.clipboardData;
        if (files.length === 0 || $("dialog[open]")) return;
        event.preventDefault();
        take(usual(), files);
    };

    document.ondragover = (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        overlay.hidden = Boolean($("dialog[open]"));
        for (const zone of overlay.children) zone.classList.toggle("over", zone === event.target);
    };
    overlay.ondragleave = (event) => (overlay.hidden = !overlay.contains(event.relatedTarget));
    overlay.onpointerdown = () => (overlay.hidden = true);
    document.ondrop = (event) => {
        overlay.hidden = true;
        if (event.dataTransfer.files.length === 0) return;
        event.preventDefault();
        if (!$("dialog[open]")) take(event.target.dataset.drop ?? usual(), event.dataTransfer.files);
    };
}
