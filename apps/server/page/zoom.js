// Zooming, for panes that scroll: by a slider, the wheel, and the keys + and -. A pane's content grows by --zoom.

const STEP = 1.25;

// `drags(event)` says whether a mouse's button moves the content. Gives the function that sets the zoom.
export function makeZoomable(slider, findPanes, drags) {
    const dialog = slider.closest("dialog");
    let zoom = 1;

    // The point at this share of a pane's width and height stays where it is.
    function setZoom(wanted, x = 0.5, y = 0.5) {
        const ratio = Math.max(1, Math.min(wanted, 2 ** slider.max)) / zoom;
        zoom *= ratio;
        slider.value = Math.log2(zoom);
        for (const pane of findPanes()) {
            const [left, top] = [x * pane.clientWidth, y * pane.clientHeight];
            const place = [(pane.scrollLeft + left) * ratio - left, (pane.scrollTop + top) * ratio - top];
            pane.style.setProperty("--zoom", zoom);
            pane.scrollTo(...place);
        }
    }

    slider.oninput = () => setZoom(2 ** slider.value);
    dialog.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
        if ("+=-".includes(key) && !ctrlKey && !metaKey) setZoom(key === "-" ? zoom / STEP : zoom * STEP);
    });
    dialog.addEventListener(
        "wheel",
        (event) => {
            const box = event.target.closest(".pane")?.getBoundingClientRect();
            if (!box || event.deltaY === 0) return;
            event.preventDefault();
            setZoom(
                zoom * STEP ** -Math.sign(event.deltaY),
                (event.clientX - box.x) / box.width,
                (event.clientY - box.y) / box.height,
            );
        },
        { passive: false },
    );
    dialog.addEventListener("pointermove", (event) => {
        if (event.pointerType !== "touch" && event.buttons && drags(event))
            event.target.closest(".pane")?.scrollBy(-event.movementX, -event.movementY);
    });
    return setZoom;
}
