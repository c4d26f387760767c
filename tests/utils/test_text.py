"""Short files give back the text that was saved, whichever editor or shell saved them."""

import codecs
import random

import pytest

from xrl._text import decode_text

WORDS = ["café", "Größe", "año", "données", "ÉTÉ", "±", "€5", "“x”", "日本語", "данные", "→", "a"]
LINES = {
    "token": lambda rng: rng.randbytes(rng.randint(1, 32)).hex(),
    "hosts": lambda rng: f"node-{rng.randrange(99)} slots=4  # {rng.choice(WORDS)}",
    "gitignore": lambda rng: rng.choice(["{}/", "*.{}", "!{}", "{}"]).format(rng.choice(WORDS)),
    "config": lambda rng: f"name: {rng.choice(WORDS)}",
}
MARKS = {
    "utf-8": [b"", codecs.BOM_UTF8],
    "utf-16-le": [codecs.BOM_UTF16_LE],
    "utf-16-be": [codecs.BOM_UTF16_BE],
    "utf-32-le": [codecs.BOM_UTF32_LE],
    "cp1252": [b""],
}


@pytest.mark.parametrize("kind", LINES)
@pytest.mark.parametrize("encoding", MARKS)
def test_a_short_file_gives_the_text_that_was_saved(kind, encoding):
    rng = random.Random(0)
    for _ in range(300):
        newline = rng.choice(["\n", "\r\n"])
        lines = [LINES[kind](rng) for _ in range(rng.randrange(4))]
        text = newline.join(lines) + rng.choice(["", newline])
        text = text.encode(encoding, "ignore").decode(encoding)  # what the encoding can hold
        data = rng.choice(MARKS[encoding]) + text.encode(encoding)
        assert decode_text(data) == text
        if encoding != "cp1252":
            assert decode_text(data, strict=True) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_config_in_a_wide_encoding_needs_no_byte_order_mark(encoding):
    assert decode_text("name: café\r\n".encode(encoding), strict=True) == "name: café\r\n"


@pytest.mark.parametrize(
    ("data", "text"), [(b"caf\xe9", "café"), (b"a\x81", "a\ufffd"), (b"\xff\xfea\0b", "a\ufffd")]
)
def test_only_strict_refuses_what_is_not_unicode(data, text):
    assert decode_text(data) == text
    with pytest.raises(UnicodeDecodeError):
        decode_text(data, strict=True)
