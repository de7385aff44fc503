"""Writes strings, with the ids that `tokenizers` gives them, for tests/text/tokenizers.c.

Needs what make_tokenizer_tables.py needs, and transformers and tiktoken.

python tools/make_tokenizer_cases.py                    writes tests/text/*.bin
python tools/make_tokenizer_cases.py --exhaustive FILE  then: build/tests/bin/test_tokenizers FILE

A case is four lists: the text's bytes, Qwen's ids, T5's and CLIP's. A list is its length and its items, and
each number is unsigned LEB128. In long_cases.bin the text is to be repeated to fill 1 MiB, and a list of ids
is given as its length and its checksum.
"""

import argparse
import random
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain, product
from pathlib import Path

from make_tokenizer_tables import QWEN_ADDED, ROOT, clip_vocabulary, qwen_source
from tokenizers import Tokenizer, normalizers
from transformers import CLIPTokenizer, T5Tokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

SENTENCES = [
    "a lovely cat holding a sign says 'anima.cpp'",
    "A photo of an astronaut's horse on Mars, 35mm f/1.8, ISO 400, golden hour; it's 4K (3840x2160).",
    'A poster that reads "DON\'T PANIC!" in #FF00AA, priced at $1,299.99 — 50% off…',
    "masterpiece, best quality, score_7, 1girl, solo, @artist, hatsune_miku_(vocaloid), ^_^, >:3, :d",
    '{\n\t"scene": "harbour at dusk",\r\n    "colors": ["teal", "rust"]\r\n}\n\n',
    "Größere Füchse über der Straße; l’été à Noël, ¿qué pasó? İstanbul'da ılık, żółć, příliš",
    "Một con mèo nhỏ đang ngủ trên chiếc ghế gỗ ở Hà Nội",
    "Рыжая лиса в снегу, ґанок і їжак. Μια γάτα στον ήλιο, ᾠδή ΣΟΦΟΣ",
    "一只可爱的猫坐在窗边，背景是２０２４年的上海。繁體字與𠮷野家",
    "桜の木の下で本を読む少女、ｱﾆﾒｶﾞｰﾙ、パーティー「がんばって」㍿",
    "눈 덮인 산 위의 작은 집, ㅋㅋㅋ 한글",
    "قِطَّة صغيرة تجلس على ١٢٣ كتاب ﷺ، گربه‌ها. חָתוּל קָטָן בַּגִּנָּה",
    "बर्फ़ में एक छोटी बिल्ली क्षत्रिय १२३, ছোট্ট বিড়াল, சிறிய பூனை கொடு, చిన్న పిల్లి, ಬೆಕ್ಕು, පූසා",
    "แมวน้อยกำลังนั่งดื่มน้ำ ແມວນ້ອຍ ឆ្មាតូច ကြောင်လေး ཞི་མི་ཆུང་ཆུང",
    "პატარა კატა, փոքր կատու և, ትንሽ ድመት, ᏪᏌ, ᠮᠤᠤᠷ\u180eᠠ, ᚠᚢᚦ, 𓃠",
    "ﬁne ① ½ x² Ⅻ ™ ℃ Å Ω 𝓯𝓪𝓷𝓬𝔂 ＦＵＬＬ ∑∞ ┌─┐ (╯°□°)╯︵ ┻━┻",
]
EMOJI = [
    *"😀🐱🦊🔥✨🎨🫠🩷🫩❤☺©‼",
    *["👩‍👩‍👧‍👦", "👍🏽", "🧑🏿‍🚀", "🏳️‍🌈", "🇯🇵", "🇺🇸🇩", "1️⃣", "❤️‍🔥", "™️", "ℹ️", "\ufe0f", "\u200d"],
    "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
]
SPACES = "\t\n\v\f\r \x00\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u2581\u3000\ufeff"
MARKS = "\u0300\u0301\u0302\u0308\u031b\u0323\u0327\u0334\u0338\u0344\u0345\u034f\u05b4\u093c\u0f73\u3099"
BASES = "aeoAU<=> ªｅéơǖαᾳयかｶ\u0600\u09c7\u09be\u0dd9\u0dcf\u0dca"
JAMO = "\u1100\u1112\u1161\u1175\u11a7\u11a8\u11c2\u11c3가각힣ㄱㅏ"
CONTRACTIONS = ["s", "t", "re", "ve", "m", "ll", "d", "S", "T", "Re", "VE", "M", "lL", "D", "ſ", "ﬆ", "r", ""]
ADDED = [*QWEN_ADDED, "<pad>", "</s>", "<unk>", "<extra_id_0>", "<extra_id_10>", "<extra_id_99>"]
NEARLY_ADDED = ["<|im_start", "<|IM_END|>", "<think", "<extra_id_100>", "＜/s＞", "＜unk＞", "<", "|>", "猫"]
# Letters and numbers that Unicode gained in versions 15 and 16.
RECENT = "\u1c89\ua7cb\U000105c0\U00010d40\U00011f04\U00011f50\U00013460\U0001e4d0\U0002ebf0\U00031350"
LONG_UNITS = ["a", " ", "\n", " \t\u3000", "!", "7", "猫", "\u0301\u0323", "\u11a7", "🇯", "<think", "a fox, "]
LONG_BYTES = 1 << 20


def reference_qwen() -> Tokenizer:
    converter = TikTokenConverter(str(qwen_source()), PRETOKENIZE_REGEX, extra_special_tokens=QWEN_ADDED)
    tokenizer = converter.converted()
    tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def reference_t5() -> Tokenizer:
    # Not Tokenizer.from_file: it misreads the last bit of some scores, which decides between tied splits.
    return T5Tokenizer.from_pretrained("google-t5/t5-small").backend_tokenizer


def reference_clip() -> Tokenizer:
    return CLIPTokenizer(*clip_vocabulary()).backend_tokenizer


def characters() -> list[str]:
    return [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]


def in_contexts(c: str) -> str:
    """Tells letters, numbers, white space and the rest apart, and shows how the character combines."""
    return f"{c}'s a{c}.a  {c}{c}\n1'{c}e ª{c}"


def fixed_strings() -> Iterator[str]:
    yield ""
    for sentence in SENTENCES:
        yield from (sentence, sentence.upper(), unicodedata.normalize("NFD", sentence))
        yield f"<|im_start|>user\n{sentence}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    yield from chain(EMOJI, ADDED, map(chr, range(256)), map(in_contexts, SPACES + RECENT))
    for before, ending, after in product(["", "it", " "], CONTRACTIONS, ["", "x"]):
        yield f"{before}'{ending}{after}"
    for unit, count in product([*"a -.=0\n!*猫", "ha", "\u0301\u0323"], [2, 3, 5, 7, 16, 33, 131]):
        yield unit * count


def random_strings(count: int) -> Iterator[str]:
    """`count` strings of each kind."""
    rng = random.Random(1)
    words = " ".join(SENTENCES).split()
    # Before Unicode 4, so that every library agrees on their properties.
    old = [c for c in characters() if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Co")]
    alphabets: list[Sequence[str]] = [
        [*words, *[" ", ", "] * 100],
        [*EMOJI, " ", "a", "\n"],
        [*SPACES, *"   \n\ra1.'"],
        MARKS + BASES,
        JAMO,
        "0123456789٣५２½Ⅳ.,:-x ",
        [*ADDED, *NEARLY_ADDED * 2, *" \na\u0338" * 5],
        [chr(code) for code in range(32, 127)],
        old,
        [c for c in old if c < "\u3400"],
        [c for c in old if unicodedata.decomposition(c) or unicodedata.combining(c)],
        characters(),
    ]
    for _ in range(count):
        for alphabet in alphabets:
            yield "".join(rng.choices(alphabet, k=rng.randint(1, 10)))
        sentence = rng.choice(SENTENCES)
        start = rng.randrange(len(sentence))
        yield sentence[start : start + rng.randint(1, 30)]


def pack_list(items: Sequence[int]) -> bytes:
    packed = bytearray()
    for number in (len(items), *items):
        while number >= 0x80:
            packed.append(number & 0x7F | 0x80)
            number >>= 7
        packed.append(number)
    return bytes(packed)


def ids_of(text: str, reference: Tokenizer) -> list[int]:
    return reference.encode(text, add_special_tokens=False).ids


def summary_of_repeats(unit: str, reference: Tokenizer) -> list[int]:
    ids = ids_of(unit * (LONG_BYTES // len(unit.encode())), reference)
    return [len(ids), reduce(lambda checksum, token: (31 * checksum + token) % 2**32, ids, 0)]


def write_cases(path: Path, strings: Iterable[str], answer: Callable[[str, Tokenizer], list[int]]) -> None:
    references = reference_qwen(), reference_t5(), reference_clip()
    with path.open("wb") as file:
        for text in strings:
            file.write(pack_list(text.encode()))
            for reference in references:
                file.write(pack_list(answer(text, reference)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--exhaustive", type=Path, metavar="FILE", help="every code point, and more besides")
    path = parser.parse_args().exhaustive
    if path:
        write_cases(path, chain(map(in_contexts, characters()), random_strings(20000)), ids_of)
    else:
        strings = dict.fromkeys(chain(fixed_strings(), random_strings(300)))
        write_cases(ROOT / "tests/text/cases.bin", strings, ids_of)
        write_cases(ROOT / "tests/text/long_cases.bin", LONG_UNITS, summary_of_repeats)


if __name__ == "__main__":
    main()
