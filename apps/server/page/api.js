// Calls to the server, and the API key, which is kept until the tab closes.
import { $ } from "./dom.js";

let asking = null;

function askForKey(refused) {
    asking ??= new Promise((resolve) => {
        $("#key-refused").hidden = !refused;
        $("#key").value = "";
        $("#key-dialog").onclose = () => {
            if ($("#key").value) sessionStorage.setItem("gesso.key", $("#key").value);
            asking = null;
            resolve($("#key").value !== "");
        };
        $("#key-dialog").showModal();
    });
    return asking;
}

// A GET, or with a body a POST. An error has the server's words and `status`, which is 0 for no answer.
async function request(path, body, method, read) {
    const key = sessionStorage.getItem("gesso.key");
    const headers = { "Content-Type": "application/json" };
    // A header carries bytes, one for each character.
    if (key) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
    let response, answer;
    try {
        response = await fetch(path, {
            method: method ?? (body ? "POST" : "GET"),
            headers,
            body: JSON.stringify(body),
        });
        answer = await response[response.ok ? read : "json"]();
    } catch {
        const cause = response ? `gave no usable answer (HTTP ${response.status})` : "does not answer";
        throw Object.assign(new Error(`The server ${cause}.`), { status: 0 });
    }
    const hasNewKey = () => key !== sessionStorage.getItem("gesso.key") || askForKey(key !== null);
    if (response.status === 401 && (await hasNewKey())) return request(path, body, method, read);
    if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
    return answer;
}

export const call = (path, body, method) => request(path, body, method, "json");
export const fetchBlob = (path, body) => request(path, body, undefined, "blob");

export function toDataUrl(blob) {
    return new Promise((resolve, reject) => {
        const reader = new FileReader();
        reader.onload = () => resolve(reader.result);
        reader.onerror = () => reject(reader.error);
        reader.readAsDataURL(blob);
    });
}

export function fromBase64(text) {
    return new Blob([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], { type: "image/png" });
}
