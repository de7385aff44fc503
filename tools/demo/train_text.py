"""Trains the demo's text encoder, on the CPU.

Nearly all of klein's 512 text rows are padding, and a pad row attends to the whole prompt. So the encoder
learns to put a fixed code for the colour, the background and the shape into every pad row.
"""

import argparse
import itertools
import random
import re
from pathlib import Path

import torch
from torch import Tensor

from tools.demo import models
from tools.demo.fit import Trainer
from tools.demo.prompts import (
    COLOURS,
    PAD,
    SCENES,
    SHAPES,
    SUBJECTS,
    SYNONYMS,
    Prompt,
    Tokenizer,
    random_prompt,
)

POINTS = [*itertools.product((-1.0, 1.0), repeat=3), (1.7, 0.0, 0.0), (0.0, 1.7, 0.0), (0.0, 0.0, 1.7)]
COLOUR_CODES = dict(zip([None, *COLOURS], [(0.0, 0.0, 0.0), *POINTS], strict=True))
SHAPE_CODES = dict(zip([None, *SHAPES], [(0.0, 0.0), (1.5, 0.0), (-0.75, 1.3), (-0.75, -1.3)], strict=True))


def embedding_rows(tokenizer: Tokenizer) -> Tensor:
    """The trained row of each token id. Spellings of one word share a row, and row 0 takes unknown tokens."""
    glue = re.findall(r"\w+", re.sub(r"{\w+}", "", " ".join(SUBJECTS + SCENES)))
    keys = {token: str(token) for token in [*tokenizer.chat(","), *tokenizer.bpe.encode("."), PAD]}
    for word in [*COLOURS, *SHAPES, "background", *glue]:
        for name in [word, *SYNONYMS.get(word, [])]:
            for space, case in itertools.product(("", " "), (str.lower, str.title, str.upper)):
                ids = tokenizer.bpe.encode(space + case(name))
                for token in ids:
                    keys.setdefault(token, word if len(ids) == 1 else str(token))
    names = sorted(set(keys.values()))
    rows = torch.zeros(models.VOCABULARY, dtype=torch.long)
    for token, key in keys.items():
        rows[token] = 1 + names.index(key)
    return rows


def code(prompt: Prompt) -> tuple[float, ...]:
    return *COLOUR_CODES[prompt.colour], *COLOUR_CODES[prompt.ground], *SHAPE_CODES[prompt.shape]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiktoken", type=Path, help="Qwen's qwen.tiktoken")
    parser.add_argument("folder", type=Path, help="where to write text_encoder.safetensors")
    parser.add_argument("--seconds", type=float, default=420)
    args = parser.parse_args()
    torch.manual_seed(0)
    rng = random.Random(0)
    tokenizer = Tokenizer(args.tiktoken)
    rows = embedding_rows(tokenizer)

    # Only the layers before the first tap are trained. The others keep their small random weights.
    model = models.text_encoder(models.TAPS[0], int(rows.max()) + 1)
    torch.nn.init.normal_(model.embed_tokens.weight)
    for name, weight in model.layers.named_parameters():
        if re.search("(q|k|v|gate|up)_proj", name):
            torch.nn.init.normal_(weight, std=models.TEXT_WIDTH**-0.5)

    def errors(count: int) -> Tensor:
        """[count, 4, 8]: how far four pad rows, at random positions, are from each prompt's code."""
        prompts = [random_prompt(rng) for _ in range(4 * count)]
        # Prompts of similar length waste less on padding.
        tokenized = sorted(
            ((tokenizer.chat(p.text), code(p)) for p in prompts), key=lambda pair: len(pair[0])
        )
        first = count * rng.randrange(4)
        chats, codes = zip(*tokenized[first : first + count], strict=True)
        longest = len(chats[-1])
        ids = models.pad(list(chats), longest + 4)
        positions = torch.arange(longest + 4).repeat(count, 1)
        positions[:, longest:] = torch.randint(longest, models.TEXT_ROWS, (count, 4))
        states = model(
            input_ids=rows[ids], attention_mask=ids != PAD, position_ids=positions
        ).last_hidden_state
        return states[:, longest:] - torch.tensor(codes)[:, None]

    Trainer(model, ("layers",), 0.015, 0.01).run(lambda: errors(64).square().mean(), args.seconds)
    with torch.no_grad():
        worst = torch.cat([errors(100) for _ in range(100)]).mean(1).abs().amax(1)
    print(f"{(worst < 0.35).float().mean():.2%} of {len(worst)} fresh prompts are within 0.35 of their code")

    rows[tokenizer.bpe.encode("I")] = 0  # training meets it only in TR-I-ANGLE; users mean the pronoun
    full = models.text_encoder()
    state = model.state_dict() | {"embed_tokens.weight": model.embed_tokens.weight[rows]}
    full.load_state_dict(full.state_dict() | state)
    models.save(full, args.folder / "text_encoder.safetensors")


if __name__ == "__main__":
    main()
