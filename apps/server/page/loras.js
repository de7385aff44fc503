// The chosen LoRAs, each with its strength and its trigger words.
import { $, $$, clone, report } from "./dom.js";
import { entriesOf, pickFrom } from "./library.js";

const MOST_TRIGGERS = 8;

const changed = () => $("#form").dispatchEvent(new Event("change"));
const stemOf = (path) => path.replace(/\.(safetensors|gguf|pt|ckpt)$/i, "");

function triggerButton(word) {
    const onclick = () => {
        const { value } = $("#prompt");
        if (!value.includes(word)) $("#prompt").value = value.trim() ? `${value.trimEnd()}, ${word}` : word;
        changed();
    };
    return Object.assign(document.createElement("button"), {
        type: "button",
        textContent: word,
        title: "Add to the prompt",
        onclick,
    });
}

function add({ path, multiplier = 1, encoder_multiplier }) {
    const row = Object.assign(clone("lora"), { encoder_multiplier }); // a restored one has no field
    const [name, strength, remove, triggers] = row.children;
    name.textContent = name.title = path;
    if (encoder_multiplier !== undefined) name.title += ` (text encoders: ${encoder_multiplier})`;
    strength.value = Number(Number(multiplier).toPrecision(7));
    strength.ariaLabel = `Strength of ${path}`;
    remove.ariaLabel = `Remove ${path}`;
    remove.onclick = () => {
        row.remove();
        $("#add-lora").focus();
        changed();
    };
    const entry = entriesOf("loras").find((lora) => stemOf(lora.name) === stemOf(path));
    triggers.append(...(entry?.triggers ?? []).slice(0, MOST_TRIGGERS).map(triggerButton));
    $("#loras").append(row);
}

export function readLoras() {
    return $$("#loras li").map(({ children: [name, strength], encoder_multiplier }) => ({
        path: name.textContent,
        multiplier: strength.valueAsNumber,
        encoder_multiplier,
    }));
}

// One that the server no longer has stays, and the server refuses it by name.
export function writeLoras(loras) {
    $("#loras").replaceChildren();
    loras.forEach(add);
}

$("#add-lora").onclick = async () => {
    const entry = await pickFrom("loras").catch(report);
    if (entry && !readLoras().some(({ path }) => stemOf(path) === stemOf(entry.name))) add({ path: entry.name });
    changed();
};
