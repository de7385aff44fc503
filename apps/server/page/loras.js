// The choice of LoRAs, each with its strength.
import { $, $$, clone, notify, setOptions } from "./dom.js";

const menu = $("#add-lora");
let offered = [];

function add({ path, multiplier }) {
    const row = clone("lora");
    const [name, strength, remove] = row.children;
    name.textContent = name.title = path;
    strength.value = Number(multiplier.toPrecision(7));
    strength.ariaLabel = `Strength of ${path}`;
    remove.ariaLabel = `Remove ${path}`;
    remove.onclick = () => {
        row.remove();
        menu.focus();
        menu.form.dispatchEvent(new Event("change"));
    };
    $("#loras").append(row);
}

export function offerLoras(loras) {
    offered = loras.map(({ path }) => path);
    $("#loras-section").hidden = offered.length === 0;
    setOptions(menu, offered);
    menu.prepend(new Option("Add a LoRA…", "", true, true));
}

export function readLoras() {
    return $$("#loras li").map(({ children: [name, strength] }) => ({
        path: name.textContent,
        multiplier: strength.valueAsNumber,
    }));
}

export function writeLoras(loras) {
    $("#loras").replaceChildren();
    for (const { path, multiplier } of loras) {
        if (offered.includes(path)) add({ path, multiplier: multiplier ?? 1 });
        else notify(`The LoRA ${path} is no longer on the server, and was left out.`);
    }
}

menu.onchange = () => {
    if (!readLoras().some(({ path }) => path === menu.value)) add({ path: menu.value, multiplier: 1 });
    menu.value = "";
};
