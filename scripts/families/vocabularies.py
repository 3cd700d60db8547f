"""Tiny tokenizers, in the files and spellings that each family publishes."""

import io
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import sentencepiece
from fixture import Json
from sentencepiece import sentencepiece_model_pb2
from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

# The rows of every tiny model's token table. Some vocabularies leave the last few unused.
SIZE = 320

PASSAGE = (
    "A quipu is a record kept in knotted cords. From one main cord hang many others, and each of "
    "them holds a number: the knots nearest the top count hundreds, the next count tens, and the "
    "lowest count ones. Its keeper read 365 with her fingers, as we read a page with our eyes. "
    "Runners carried the bundles over the mountains, from one storehouse to the next, so that the "
    "city knew how much maize, wool and salt each valley had put by for the winter. Colour told "
    "what was counted; a gap meant zero. Nobody alive can say whether some of them also hold "
    "names, songs or the history of kings, though many have tried to find out."
)

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SIGNS = r" ?[^\s\p{L}\p{N}]+"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN2 = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}|{SIGNS}[\r\n]*|{SPACES}"
QWEN35 = (
    rf"{CONTRACTIONS}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"
)
LLAMA3 = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{SIGNS}[\r\n]*|{SPACES}"
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{SIGNS}[\r\n/]*|{SPACES}"
GPT4O = (
    rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}|{SIGNS}[\r\n/]*|{SPACES}"
)
DEEPSEEK3 = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+"
    "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*"
    "|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)


def save(folder: Path, tokenizer: Tokenizer, template: str) -> None:
    """`template` is the text, as `$A`, among the markers that go around it."""
    markers = [(name, tokenizer.token_to_id(name)) for name in template.split() if name != "$A"]
    if markers:
        tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=markers)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def save_settings(folder: Path, kind: str, **settings: object) -> None:
    text = json.dumps({"tokenizer_class": kind, **settings}, ensure_ascii=False)
    (folder / "tokenizer_config.json").write_text(text + "\n")


def byte_level(
    folder: Path,
    patterns: tuple[str, ...],
    markers: tuple[str, str],
    kind: str = "PreTrainedTokenizerFast",
    template: str = "$A",
    whole_words: bool = False,
) -> None:
    tokenizer = Tokenizer(models.BPE(ignore_merges=whole_words))
    if kind == "Qwen2Tokenizer":
        tokenizer.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=SIZE - 4, initial_alphabet=to_bytes.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([PASSAGE], trainer)
    tokenizer.add_special_tokens(list(markers))
    save(folder, tokenizer, template)
    save_settings(folder, kind, bos_token=markers[0], eos_token=markers[1])


def train_pieces(**options: object) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([PASSAGE]),
        model_writer=model,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def byte_pieces(**options: object) -> bytes:
    return train_pieces(
        model_type="bpe",
        vocab_size=SIZE,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        **options,
    )


def llama(folder: Path) -> None:
    (folder / "tokenizer.model").write_bytes(byte_pieces())
    save_settings(folder, "LlamaTokenizer", add_bos_token=True, add_eos_token=False)


def gemma(folder: Path, add_eos: bool = False) -> None:
    ids = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3}
    model = byte_pieces(add_dummy_prefix=False, bos_piece="<bos>", eos_piece="<eos>", **ids)
    (folder / "tokenizer.model").write_bytes(model)
    save_settings(folder, "GemmaTokenizer", add_bos_token=True, add_eos_token=add_eos)


def gemma4(folder: Path) -> None:
    markers = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"]
    first = markers + [f"<0x{byte:02X}>" for byte in range(256)]
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    trainer = trainers.BpeTrainer(vocab_size=SIZE, special_tokens=first, show_progress=False)
    learner.train_from_iterator([PASSAGE], trainer)
    learnt = json.loads(learner.to_str())["model"]
    merges = [tuple(pair) for pair in learnt["merges"]]
    tokenizer = Tokenizer(
        models.BPE(learnt["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(markers)
    save(folder, tokenizer, "<bos> $A")
    save_settings(folder, "GemmaTokenizer", **{f"{name[1:-1]}_token": name for name in markers})


def word_piece(folder: Path) -> None:
    markers = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words = [word for word in PASSAGE.lower().split() if word.isalpha()]
    starts = {word[:length] for word in words for length in (2, 4)} | set(PASSAGE.lower()) - {" "}
    rests = {word[4:] for word in words if word[4:]} | set(filter(str.isalnum, PASSAGE.lower()))
    pieces = markers + sorted(starts) + [f"##{rest}" for rest in sorted(rests)]
    pieces += [f"[unused{index}]" for index in range(SIZE - len(pieces))]
    ids = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(markers)
    save(folder, tokenizer, "[CLS] $A [SEP]")
    names = {f"{name[1:-1].lower()}_token": name for name in markers}
    save_settings(folder, "BertTokenizer", do_lower_case=True, **names)


def unigram(folder: Path) -> None:
    # The usual table of replacements is a quarter of a megabyte. This one has a single rule.
    with tempfile.NamedTemporaryFile("w") as rules:
        print("3B\t2C", file=rules, flush=True)
        trained = train_pieces(vocab_size=90, normalization_rule_tsv=rules.name)
    model = sentencepiece_model_pb2.ModelProto.FromString(trained)
    model.normalizer_spec.ClearField("normalization_rule_tsv")
    (folder / "sentencepiece.bpe.model").write_bytes(model.SerializeToString())

    markers = ["<s>", "<pad>", "</s>", "<unk>"]
    pieces = [(piece.piece, piece.score) for piece in model.pieces[3:]]
    tokenizer = Tokenizer(models.Unigram([(name, 0.0) for name in markers] + pieces, unk_id=3))
    tokenizer.normalizer = normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens([*markers, "<mask>"])
    save(folder, tokenizer, "<s> $A </s>")
    roles = {"bos": "<s>", "cls": "<s>", "eos": "</s>", "sep": "</s>", "unk": "<unk>"}
    names = {f"{role}_token": name for role, name in roles.items()}
    save_settings(folder, "XLMRobertaTokenizer", pad_token="<pad>", mask_token="<mask>", **names)


@dataclass
class Vocabulary:
    write: Callable[[Path], None]
    # llama.cpp's converter knows pre-tokenizers by a hash of real tokens, so it has to be told.
    pre_tokenizer: str = "default"


CHATML = ("<|endoftext|>", "<|im_end|>")
qwen = partial(byte_level, patterns=(QWEN2,), markers=CHATML, kind="Qwen2Tokenizer")
llama3 = partial(byte_level, patterns=(LLAMA3,), whole_words=True)

VOCABULARIES = {
    "qwen2": Vocabulary(qwen, "qwen2"),
    "qwen2-embedding": Vocabulary(partial(qwen, template="$A <|endoftext|>"), "qwen2"),
    "qwen35": Vocabulary(partial(qwen, patterns=(QWEN35,)), "qwen35"),
    "llama3": Vocabulary(
        partial(llama3, markers=("<|startoftext|>", "<|im_end|>"), template="<|startoftext|> $A"),
        "llama-bpe",
    ),
    "tekken": Vocabulary(
        partial(llama3, patterns=(TEKKEN,), markers=("<s>", "</s>"), template="<s> $A"), "tekken"
    ),
    "gpt-4o": Vocabulary(
        partial(
            byte_level,
            patterns=(GPT4O,),
            markers=("<|endoftext|>", "<|end|>"),
            kind="GPT2Tokenizer",
        ),
        "gpt-4o",
    ),
    "deepseek-v3": Vocabulary(
        partial(
            byte_level,
            patterns=DEEPSEEK3,
            markers=("<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"),
            template="<｜begin▁of▁sentence｜> $A",
        ),
        "deepseek-v3",
    ),
    "llama": Vocabulary(llama),
    "gemma": Vocabulary(gemma),
    "gemma-embedding": Vocabulary(partial(gemma, add_eos=True)),
    "gemma4": Vocabulary(gemma4),
    "word-piece": Vocabulary(word_piece, "bert-bge"),
    "unigram": Vocabulary(unigram),
}


def encode(folder: Path, text: str) -> list[int]:
    """The tokens of `text` in the model in `folder`, with the markers that it adds."""
    if (folder / "tokenizer.json").exists():
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return list(tokenizer.encode(text).ids)
    settings: Json = json.loads((folder / "tokenizer_config.json").read_text())
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    return list(pieces.encode(text, add_bos=True, add_eos=settings["add_eos_token"]))
