"""Writes a family of tests/families at full size, with random bf16 weights, and prints its flags.

python bench/random_model.py sdxl FOLDER
"""

import functools
import json
import math
import struct
import sys
import zlib
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path += [str(TESTS), *(str(TESTS / folder) for folder in ("e2e", "families"))]

import family_models  # noqa: E402

POOL = np.random.default_rng(0).standard_normal(1_000_003, np.float32)  # a prime, so that rows differ


class Recipes(family_models.Scope):
    def random(self, name, shape, mean, deviation):
        self.tensors[self.prefix + name] = (shape if isinstance(shape, tuple) else (shape,), mean, deviation)


@functools.lru_cache(64)
def pool(mean, deviation):
    return ((POOL * np.float32(deviation) + np.float32(mean)).view(np.uint32) >> 16).astype("<u2")


def write(path, recipes):
    header, offset = {}, 0
    for name, (shape, _, _) in recipes.items():
        end = offset + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, (shape, mean, deviation) in recipes.items():
            left, start = math.prod(shape), zlib.crc32(name.encode()) % len(POOL)
            while left > 0:
                left -= file.write(pool(mean, deviation)[start : start + left]) // 2
                start = 0
    return path


def main():
    family, folder = sys.argv[1], Path(sys.argv[2])
    parts = {
        part: family_models.build(recipe, Recipes)
        for part, recipe in family_models.SIZES["full"][family].items()
    }
    if prefixes := family_models.PREFIXES.get(family):
        whole = {prefixes[part] + name: recipe for part in parts for name, recipe in parts[part].items()}
        print("-m", write(folder / f"{family}.safetensors", whole))
    else:
        for part, recipes in parts.items():
            flag = "--t5xxl" if (family, part) == ("flux1", "encoder") else family_models.FLAGS[part]
            print(flag, write(folder / f"{family}-{part}.safetensors", recipes))


if __name__ == "__main__":
    main()
