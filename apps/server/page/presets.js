// Settings under a name, kept in this browser. A preset leaves the prompt and the seed as they are.
import { $, notify, report, setOptions } from "./dom.js";
import { readSettings } from "./settings.js";

const KEY = "gesso.presets";

const read = () => new Map(JSON.parse(localStorage.getItem(KEY)));

function show(presets, chosen = "") {
    setOptions($("#preset"), [...presets.keys()].sort());
    $("#preset").prepend(new Option("Choose a preset…", ""));
    $("#preset").value = chosen;
    $("#delete-preset").disabled = !chosen;
}

function write(name, settings) {
    const presets = read();
    const before = presets.get(name);
    if (settings) presets.set(name, settings);
    else presets.delete(name);
    localStorage.setItem(KEY, JSON.stringify([...presets]));
    show(presets, settings && name);
    return before;
}

function change(name, settings, done) {
    const before = write(name, settings);
    notify(`${done} the preset ${name}.`, { undo: () => write(name, before) });
}

export function offerPresets(restore) {
    show(read());
    $("#preset").onchange = ({ target: { value } }) => {
        const { prompt, seed } = readSettings();
        $("#delete-preset").disabled = !value;
        if (value) restore({ ...read().get(value), prompt, seed }).catch(report);
    };
    $("#save-preset").onclick = () => {
        const name = $("#preset-name").value.trim() || $("#preset").value;
        if (!name) return $("#preset-name").focus();
        $("#preset-name").value = "";
        change(name, { ...readSettings(), prompt: undefined, seed: undefined }, "Saved");
    };
    $("#delete-preset").onclick = () => change($("#preset").value, undefined, "Deleted");
}
