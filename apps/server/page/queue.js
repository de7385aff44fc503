// The list of the user's jobs, in which those that wait can be moved or cancelled.
import { call } from "./api.js";
import { $, clone, report } from "./dom.js";

const list = $("#queue ol");
const rows = new Map(); // by id

function rowOf({ id, prompt, model }, stop) {
    const row = clone("job");
    const [words, first, later, remove] = row.children;
    const move = (place) =>
        call(`gesso/v1/queue/${id}/move`, { place }).then(({ jobs }) => showQueue(jobs, stop), report);
    words.textContent = words.title = `${prompt || "No prompt"} · ${model}`;
    first.onclick = () => move(0);
    later.onclick = () => move(row.place + 1);
    remove.onclick = () => stop(id);
    return row;
}

export function showQueue(jobs, stop) {
    for (const [id, row] of rows)
        if (!jobs.some((job) => job.id === id)) {
            row.remove();
            rows.delete(id);
        }
    const focused = document.activeElement;
    const running = jobs.filter(({ status }) => status !== "queued").length;
    jobs.forEach((job, index) => {
        if (!rows.has(job.id)) rows.set(job.id, rowOf(job, stop));
        const row = Object.assign(rows.get(job.id), { place: index - running });
        row.classList.toggle("current", row.place < 0);
        if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
    });
    if (list.contains(focused)) focused.focus(); // which a moved row loses
}
