"""Packs the Qwen, T5 and CLIP vocabularies into assets/tokenizers/, as src/text/table.h reads them.

pip install huggingface_hub && pip install --no-deps qwen-agent
git clone https://github.com/openai/CLIP
CLIP_CHECKOUT=CLIP python tools/make_tokenizer_tables.py
"""

import base64
import gzip
import hashlib
import importlib.metadata
import json
import os
import struct
from collections import deque
from pathlib import Path

from huggingface_hub import hf_hub_download

ROOT = Path(__file__).resolve().parent.parent

# Qwen3's added tokens, in the order of their ids, which follow those of qwen.tiktoken.
QWEN_ADDED = """
    <|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> <|box_start|> <|box_end|>
    <|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|> <|image_pad|> <|video_pad|>
    <tool_call> </tool_call> <|fim_prefix|> <|fim_middle|> <|fim_suffix|> <|fim_pad|> <|repo_name|>
    <|file_sep|> <tool_response> </tool_response> <think> </think>
""".split()  # noqa: SIM905

CLIP_ADDED = ["<|startoftext|>", "<|endoftext|>"]
CLIP_MERGES = 48894  # the file has more than the models use
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]  # bytes that CLIP's file writes as they are

ID_BITS = 20
NO_VALUE = -1
LONGEST_CLUSTER = 5  # bytes; `tokenizers` looks up no longer key in the character map
UNKNOWN_PENALTY = 10.0  # SentencePiece scores an unknown character this far below the rarest piece


def checked(path: Path, sha256: str) -> Path:
    if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
        raise SystemExit(f"{path} is not the expected file: its SHA-256 differs")
    return path


def qwen_source() -> Path:
    path = importlib.metadata.distribution("qwen-agent").locate_file("qwen_agent/utils/qwen.tiktoken")
    return checked(Path(str(path)), "b2b1b8dfb5cc5f024bafc373121c6aba3f66f9a5a0269e243470a1de16a33186")


def t5_source() -> Path:
    path = hf_hub_download("google-t5/t5-small", "tokenizer.json")
    return checked(Path(path), "d2acde0d8d71dd30a711834b07781b9c89feaac33fd332f60507699282740066")


def clip_source() -> Path:
    path = Path(os.environ["CLIP_CHECKOUT"]) / "clip/bpe_simple_vocab_16e6.txt.gz"
    return checked(path, "924691ac288e54409236115652ad4aa250f48203de50a9e4722a6ecd48d6804a")


def clip_vocabulary() -> tuple[dict[str, int], list[tuple[str, str]]]:
    """Ids go to the bytes, to the same at the end of a word, to each merge in turn, and to the two marks."""
    lines = gzip.decompress(clip_source().read_bytes()).decode().split("\n")[1 : 1 + CLIP_MERGES]
    merges = [(left, right) for left, right in map(str.split, lines)]
    alphabet = [*map(chr, PRINTABLE), *(chr(256 + i) for i in range(256 - len(PRINTABLE)))]
    tokens = [*alphabet, *(c + "</w>" for c in alphabet), *map("".join, merges), *CLIP_ADDED]
    return {token: i for i, token in enumerate(tokens)}, merges


def pack_sections(*sections: bytes) -> bytes:
    offsets = [4 * (len(sections) + 1)]
    for section in sections:
        offsets.append(offsets[-1] + len(section))
    return struct.pack(f"<{len(offsets)}I", *offsets) + b"".join(sections)


def pack_trie(values: dict[bytes, int]) -> bytes:
    """Nodes breadth first, so that a node's children end where those of the next node begin."""
    nodes = []
    waiting = deque([(b"", sorted(values))])
    count = 1
    while waiting:
        prefix, keys = waiting.popleft()
        label = prefix[-1] if prefix else 0
        nodes.append(struct.pack("<Ii", count << 8 | label, values.get(prefix, NO_VALUE)))
        children: dict[bytes, list[bytes]] = {}
        for key in keys:
            if key != prefix:
                children.setdefault(key[: len(prefix) + 1], []).append(key)
        waiting.extend(children.items())
        count += len(children)
    return b"".join(nodes) + struct.pack("<Ii", count << 8, NO_VALUE)


def last_merge(token: bytes, ranks: dict[bytes, int]) -> tuple[int, int]:
    """The two tokens that byte-pair encoding joins to make this one: no other pair can ever make it."""
    parts = [bytes([byte]) for byte in token]
    while len(parts) > 2:
        pairs = [parts[i] + parts[i + 1] for i in range(len(parts) - 1)]
        _, i = min((ranks[pair], i) for i, pair in enumerate(pairs) if pair in ranks)
        parts[i : i + 2] = [pairs[i]]
    return ranks[parts[0]], ranks[parts[1]]


def pack_qwen() -> bytes:
    lines = (line.split() for line in qwen_source().read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    merges = sorted((*last_merge(token, ranks), rank) for token, rank in ranks.items() if len(token) > 1)
    return pack_sections(
        pack_trie({token.encode(): len(ranks) + i for i, token in enumerate(QWEN_ADDED)}),
        b"".join(struct.pack("<i", ranks[bytes([byte])]) for byte in range(256)),
        b"".join(struct.pack("<Q", (a << ID_BITS | b) << ID_BITS | joined) for a, b, joined in merges),
    )


def pack_clip() -> bytes:
    ids, pairs = clip_vocabulary()
    order = PRINTABLE + [byte for byte in range(256) if byte not in PRINTABLE]
    merges = sorted((ids[left], ids[right], ids[left + right]) for left, right in pairs)
    return pack_sections(
        pack_trie({token.encode(): ids[token] for token in CLIP_ADDED}),
        b"".join(struct.pack("<i", order.index(byte)) for byte in range(256)),
        b"".join(struct.pack("<Q", (a << ID_BITS | b) << ID_BITS | joined) for a, b, joined in merges),
    )


def read_character_map(blob: bytes) -> tuple[dict[bytes, int], bytes]:
    """SentencePiece's map is a darts-clone double array, whose values are offsets into the strings after it.

    `tokenizers` takes the shortest key that fits, so the walk ends at the first key of each branch.
    """
    (array_bytes,) = struct.unpack_from("<I", blob)
    units = struct.unpack_from(f"<{array_bytes // 4}I", blob, 4)
    offsets = {}
    waiting = [(b"", 0)]
    while waiting:
        key, node = waiting.pop()
        unit = units[node]
        base = node ^ ((unit >> 10) << (8 if unit & 0x200 else 0))
        if unit & 0x100:
            offsets[key] = units[base] & 0x7FFFFFFF
        elif len(key) < LONGEST_CLUSTER:
            labels = (byte for byte in range(1, 256) if units[base ^ byte] & 0x800000FF == byte)
            waiting += [(key + bytes([byte]), base ^ byte) for byte in labels]
    return offsets, blob[4 + array_bytes :]


def pack_t5() -> bytes:
    source = json.loads(t5_source().read_bytes())
    pieces, scores = zip(*source["model"]["vocab"], strict=True)
    offsets, replacements = read_character_map(base64.b64decode(source["normalizer"]["precompiled_charsmap"]))
    return pack_sections(
        pack_trie({token["content"].encode(): token["id"] for token in source["added_tokens"]}),
        pack_trie(offsets),
        pack_trie({piece.encode(): i for i, piece in enumerate(pieces)}),
        struct.pack(f"<{len(scores) + 1}d", *scores, min(scores) - UNKNOWN_PENALTY),
        replacements,
    )


if __name__ == "__main__":
    (ROOT / "assets/tokenizers/qwen.bin").write_bytes(pack_qwen())
    (ROOT / "assets/tokenizers/t5.bin").write_bytes(pack_t5())
    (ROOT / "assets/tokenizers/clip.bin").write_bytes(pack_clip())
