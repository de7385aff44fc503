// The browser's database: a record for each picture, written when its job is queued so that a reload finds it.
// {id: the job's, format, created, settings, inputs}, and once it is finished `isDone`, or `picture` if the server has not saved it.
// A second one holds the pictures of the form.

function open(name, storeName, options) {
    const opened = new Promise((resolve, reject) => {
        const request = indexedDB.open(name, 1);
        request.onupgradeneeded = () => request.result.createObjectStore(storeName, options);
        request.onsuccess = () => resolve(request.result);
        request.onerror = () => reject(request.error);
    });
    return async (mode, act) => {
        try {
            const transaction = (await opened).transaction(storeName, mode);
            const request = act(transaction.objectStore(storeName));
            transaction.commit(); // so that a reload does not take it back
            return await new Promise((resolve, reject) => {
                transaction.oncomplete = () => resolve(request.result);
                transaction.onabort = () => reject(transaction.error);
            });
        } catch (error) {
            throw new Error(`This browser cannot keep pictures (${error?.name}). Download what you want to keep.`);
        }
    };
}

const transact = open("gesso", "pictures", { keyPath: "id" });
const transactDraft = open("gesso.draft", "inputs");

export const keep = (record) => transact("readwrite", (store) => store.put(record));
export const forget = (record) => transact("readwrite", (store) => store.delete(record.id));

export const recallOne = (id) => transact("readonly", (store) => store.get(id));

export const keepInputs = (inputs) => transactDraft("readwrite", (store) => store.put(inputs, "form"));
export const recallInputs = () => transactDraft("readonly", (store) => store.get("form"));

export async function recall() {
    return (await transact("readonly", (store) => store.getAll())).sort((a, b) => a.created - b.created);
}
