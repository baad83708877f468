"""From text to tokens and back, which needs no weights."""

import embed
import generate
import hub
from networks import generation


def test_the_tokenizer_neither_pads_nor_truncates():
    """MiniLM's file asks for both, to 128 tokens."""
    tokenizer = hub.tokenizer(hub.fetch(embed.MODEL))
    short, long = tokenizer.encode_batch(["Hello, world!", "word " * 300])
    assert short.ids == [101, 7592, 1010, 2088, 999, 102]  # from BERT's vocab.txt
    assert len(long.ids) == 302


def test_text_is_streamed_in_whole_characters():
    tokenizer, text = hub.tokenizer(hub.fetch(generate.OTHER_MODEL)), "Tea in 東京, at 5 🍵."
    pieces = list(map(generation.Stream(tokenizer.decode).add, tokenizer.encode(text).ids))
    assert "".join(pieces) == text
    assert "" in pieces  # the first token of a character that takes several
    assert pieces[-1] == "."
