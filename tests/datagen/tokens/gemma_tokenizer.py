"""A small tokenizer of Gemma 3's make-up, since the real one needs a login."""

import json
from string import ascii_lowercase

from tokenizers import Tokenizer, decoders, models, normalizers, processors

SPECIAL = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"]
PIECES = [*SPECIAL, "</s>", "\n", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
PIECES += [*ascii_lowercase, *(f"▁{letter}" for letter in ascii_lowercase)]


def save_gemma_tokenizer(folder):
    """It has one special token more than `PIECES`, for which the model has no embedding."""
    merges = [("▁", letter) for letter in ascii_lowercase]
    ids = {piece: number for number, piece in enumerate(PIECES)}
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", None, [("<bos>", 2)])
    tokenizer.add_tokens(["</s>", "\n"])
    tokenizer.add_special_tokens([*SPECIAL, "<image_soft_token>"])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<eos>"}))
    return folder
