"""Random prompts, what each one asks for, and their Qwen token ids."""

import base64
import random
from pathlib import Path
from typing import NamedTuple

import tiktoken

COLOURS = {
    "red": (225, 30, 35),
    "green": (30, 165, 60),
    "blue": (30, 70, 225),
    "yellow": (250, 215, 20),
    "orange": (250, 135, 15),
    "purple": (135, 45, 175),
    "pink": (250, 135, 190),
    "cyan": (25, 205, 225),
    "grey": (128, 128, 128),
    "black": (0, 0, 0),
    "white": (255, 255, 255),
}
SHAPES = ["triangle", "circle", "square"]
SYNONYMS = {
    "grey": ["gray"],
    "purple": ["violet"],
    "triangle": ["triangles", "pyramid"],
    "circle": ["circles", "disc", "disk", "ball", "dot"],
    "square": ["squares", "box"],
    "background": ["backdrop", "canvas"],
}

# Words of these patterns get embedding rows of their own. The other words below share the row of every
# token that training never saw, which teaches the encoder to skip unknown words.
SUBJECTS = 12 * ["{colour} {shape}"] + [
    "{shape} in {colour}",
    "{shape}, {colour}",
    "{shape} that is {colour}",
]
SCENES = 3 * ["{subject} on {article} {ground} {background}"] + [
    "{subject} on {ground}",
    "{subject}, {ground} {background}",
    "{subject} with {article} {ground} {background}",
    "{subject} against {article} {ground} {background}",
    "{subject} in front of {article} {ground} {background}",
    "{subject}. the {background} is {ground}",
    "{article} {ground} {background} with {subject}",
    "{ground} {background}, {subject}",
    "on {article} {ground} {background}, {subject}",
]
OPENINGS = ["a photo of", "a picture of", "an image of", "draw", "please draw me", "this is", "masterpiece,"]
CLOSINGS = [
    ", flat style",
    ", high quality, 4k",
    " in the middle",
    " on a table",
    " with sharp edges",
    " please",
]
FILLERS = [
    "big",
    "small",
    "bright",
    "simple",
    "plain",
    "solid",
    "lovely",
    "very nice",
    "coloured",
    "minimalist",
]
NOUNS = ["cat", "shape", "thing", "lighthouse", "old house"]

PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL = {"<|im_start|>": 151644, "<|im_end|>": 151645, "<think>": 151667, "</think>": 151668}
TEMPLATE = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
PAD = 151643


class Prompt(NamedTuple):
    """A colour or shape of None leaves the choice to the model."""

    text: str
    colour: str | None
    shape: str | None
    ground: str


class Tokenizer:
    """Qwen's BPE, from the qwen.tiktoken file in the qwen-agent package."""

    def __init__(self, path: Path) -> None:
        lines = map(str.split, path.read_text().splitlines())
        ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
        self.bpe = tiktoken.Encoding("qwen", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens=SPECIAL)

    def chat(self, text: str) -> list[int]:
        """The ids of a prompt inside klein's template."""
        return self.bpe.encode(TEMPLATE.format(text), allowed_special="all")


def random_prompt(rng: random.Random) -> Prompt:
    def maybe(chance: float, words: list[str]) -> str:
        return rng.choice(words) if rng.random() < chance else ""

    def say(word: str) -> str:
        return maybe(0.3, SYNONYMS.get(word, [word])) or word

    def article() -> str:
        return f"{maybe(0.75, ['a', 'a', 'a', 'an', 'the', 'one'])} {maybe(0.15, FILLERS)}"

    if rng.random() < 0.02:  # the unconditional branch of guidance
        return Prompt("", None, None, "white")
    colour, shape = maybe(0.9, list(COLOURS)), maybe(0.92, SHAPES)
    ground = maybe(0.6, [name for name in [*COLOURS, "white", "white"] if name != colour])

    noun = f"{maybe(0.1, FILLERS)} {say(shape) or rng.choice(NOUNS)}"
    text = article() + " " + (rng.choice(SUBJECTS).format(colour=say(colour), shape=noun) if colour else noun)
    if ground:
        scene = rng.choice(SCENES)
        text = scene.format(subject=text, article=article(), ground=say(ground), background=say("background"))
    text = f"{maybe(0.3, OPENINGS)} {text}"
    while rng.random() < 0.2:
        text += rng.choice(CLOSINGS)
    text = " ".join(text.split()) + maybe(0.25, [".", ".", ".", "!", " ", "\n"])
    text = rng.choices([text, text.capitalize(), text.title(), text.upper()], [5, 3, 1, 1])[0]
    return Prompt(text, colour or None, shape or None, ground or ("black" if colour == "white" else "white"))
