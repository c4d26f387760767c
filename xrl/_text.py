"""Decodes the small text files that users write: tokens, host files, ignore files and configs."""

from json import detect_encoding


def decode_text(data: bytes, *, strict: bool = False) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32, without its byte order mark.

    Anything else is read as cp1252, which Windows editors write, and never fails: a byte with no
    meaning becomes U+FFFD. With `strict`, such a file raises `UnicodeDecodeError` instead.
    """
    # This looks only at the first bytes. A statistical detector has too little to go on in a short
    # file: charset-normalizer reads the valid UTF-8 of "lr: →" as cp1252.
    encoding = detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        if strict:
            raise
        return data.decode("cp1252" if encoding.startswith("utf-8") else encoding, "replace")
