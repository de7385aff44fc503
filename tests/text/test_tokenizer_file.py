"""--tokenizer: a file is accepted if it is Qwen's. The built-in table's merges give such a file."""

import json
import struct
from pathlib import Path

import pytest

TABLE = Path(__file__).parents[2] / "assets" / "tokenizers" / "qwen.bin"


@pytest.fixture(scope="module")
def vocabulary():
    """Spelled as in a tokenizer.json, where a blank is U+0120."""
    data = TABLE.read_bytes()
    _, bytes_at, merges_at, end = struct.unpack_from("<4I", data)
    ids = struct.unpack_from("<256i", data, bytes_at)
    tokens = {number: chr(byte + 256 * (byte <= 32)) for byte, number in enumerate(ids)}
    merges = [merge for (merge,) in struct.iter_unpack("<Q", data[merges_at:end])]
    for joined, left, right in sorted((m & 0xFFFFF, m >> 40, m >> 20 & 0xFFFFF) for m in merges):
        tokens[joined] = tokens[left] + tokens[right]
    return {token: number for number, token in tokens.items()}


def test_only_qwens_is_accepted(run, model_flags, vocabulary, tmp_path):
    def plan(text, status):
        (tmp_path / "t.json").write_text(text)
        flags = [
            *model_flags("anima"),
            "--backend",
            "cpu",
            "-W",
            16,
            "-H",
            16,
            "--tokenizer",
            tmp_path / "t.json",
        ]
        return run("gesso", "plan", *flags, status=status).stderr

    assert vocabulary["\u0120the"] == 279  # as Qwen publishes it
    assert plan(json.dumps({"model": {"vocab": vocabulary}}), 0) == ""
    assert "Qwen's vocabulary" in plan(json.dumps({"model": {"vocab": vocabulary | {"\u0120the": 5}}}), 1)
    assert "Qwen's vocabulary" in plan("{}", 1)
    assert "is not a tokenizer.json" in plan("{", 1)
