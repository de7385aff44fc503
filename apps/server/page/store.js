// The browser's database: a record for each picture, written when its job is queued so that a reload finds it.
// {id: the job's, created, settings, inputs}, and once it is finished {picture, seconds}.

const opened = new Promise((resolve, reject) => {
    const request = indexedDB.open("gesso", 1);
    request.onupgradeneeded = () => request.result.createObjectStore("pictures", { keyPath: "id" });
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
});

async function transact(mode, act) {
    try {
        const transaction = (await opened).transaction("pictures", mode);
        const request = act(transaction.objectStore("pictures"));
        return await new Promise((resolve, reject) => {
            transaction.oncomplete = () => resolve(request.result);
            transaction.onabort = () => reject(transaction.error);
        });
    } catch (error) {
        throw new Error(`This browser cannot keep the gallery (${error?.name}). Download what you want to keep.`);
    }
}

export const keep = (record) => transact("readwrite", (store) => store.put(record));
export const forget = (record) => transact("readwrite", (store) => store.delete(record.id));

export async function recall() {
    return (await transact("readonly", (store) => store.getAll())).sort((a, b) => a.created - b.created);
}
