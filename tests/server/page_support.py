"""The built-in page in a browser."""

import time

from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from server_support import PATIENCE, decode

MARKUP = '<img src=x onerror="window.ran=1">\'&amp;\n<b>two'
STEPS = "[name='sample_params.sample_steps']"


class Page:
    def __init__(self, driver):
        self.driver = driver
        self.script = driver.execute_script

    def __getitem__(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def all(self, selector, member="textContent"):
        code = "return [...document.querySelectorAll(arguments[0])].map(e => e[arguments[1]])"
        return self.script(code, selector, member)

    def until(self, find):
        """Polls ever more slowly, since each look costs the browser's time."""
        start = time.monotonic()
        while not (found := find()):
            waited = time.monotonic() - start
            assert waited < PATIENCE, self.all("#status, #notices p, #plan-note")
            time.sleep(min(0.1 + waited / 4, 1))
        return found

    def open(self, server, ready="#devices .bar"):
        storage = {"origin": server.url, "storageTypes": "all"}
        self.driver.execute_cdp_cmd("Storage.clearDataForOrigin", storage)
        self.driver.get(server.url)
        self.until(lambda: self.all(ready))

    def reload(self):
        self.driver.refresh()
        self.until(lambda: self.all("#generate:enabled"))

    def type(self, selector, text):
        """Replaces the field's text in one stroke, as a paste does."""
        self.script(
            "const field = document.querySelector(arguments[0]); field.focus(); field.select()", selector
        )
        self.driver.execute_cdp_cmd("Input.insertText", {"text": str(text)})
        self.press(Keys.TAB)

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def choose(self, use, path):
        self[f"[data-choose={use}]"].click()
        self["#file"].send_keys(str(path))

    def drop(self, use, name, data):
        code = """const [use, name, data] = arguments, dataTransfer = new DataTransfer();
            const bytes = Uint8Array.from(atob(data), c => c.charCodeAt(0));
            dataTransfer.items.add(new File([bytes], name, {type: "image/png"}));
            const options = {dataTransfer, bubbles: true, cancelable: true};
            document.body.dispatchEvent(new DragEvent("dragover", options));
            const box = document.querySelector(`[data-drop=${use}]`).getBoundingClientRect();
            const target = document.elementFromPoint(box.x + 50, box.y + 50);
            target.dispatchEvent(new DragEvent("drop", options));"""
        self.script(code, use, name, data)

    def picture(self, selector="#picture"):
        code = """const img = document.querySelector(arguments[0]);
            return img.decode().then(() => {
                const canvas = document.createElement("canvas");
                [canvas.width, canvas.height] = [img.naturalWidth, img.naturalHeight];
                canvas.getContext("2d").drawImage(img, 0, 0);
                return canvas.toDataURL().split(",")[1];
            })"""
        return decode(self.script(code, selector)).convert("RGB")

    def generate(self, count=1):
        return self.make(lambda: self.press(Keys.CONTROL, Keys.ENTER), count)

    def count(self):
        return int(self.until(lambda: self.all("#gallery-count")[0]).split()[0].replace(",", ""))

    def make(self, act, count=1):
        """Gives the last of the pictures that `act` asks for."""
        wanted, before = self.count() + count, self.all("#picture", "src")
        act()
        self.until(lambda: self.all("#notices .error") or (self.count() >= wanted and self.is_idle(before)))
        assert not (errors := self.all("#notices .error p")), errors
        return self.picture()

    def is_idle(self, earlier_picture):
        return self.all("#running[hidden]") and self.all("#picture", "src") != earlier_picture

    def titles(self):
        return self.all("#gallery [role=option]", "title")

    def pick(self, button, name):
        """From the library's dialog."""
        self[button].click()
        self.until(lambda: self.all("#library[open]"))
        self.driver.find_elements(By.CSS_SELECTOR, "#entries li button")[
            self.all("#entries strong").index(name)
        ].click()
        self.until(lambda: not self.all("#library[open]"))

    def assert_all_is_text(self):
        assert self.all("b, img[src=x]") == [] and self.script("return window.ran") is None
