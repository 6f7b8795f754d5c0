"""`tokenize` against the `tokenizers` library, on small tokenizers with the components of each real family."""

import argparse
import json
import random
import unicodedata
from pathlib import Path

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

SAMPLES = [
    "",
    " ",
    "The ferry doesn't sail before 7:45; THEY'LL wait, and we've 1234567 reasons (3.14159%).",
    "def area(radius):\r\n\treturn 3.14 * radius**2  # m²\n\n\n        pass\n",
    "Die Fähre legt früh ab. Le bac part à l'aube. Chuyến phà khởi hành sớm.",
    "Паром уходит рано утром. Το πλοίο φεύγει νωρίς.",
    "渡轮清晨出发。フェリーは朝早く出ます。배는 아침 일찍 떠납니다.",
    "تغادر العبّارة باكرًا ٣٤٥. המעבורת יוצאת מוקדם. नौका सुबह १२ बजे जाती है। เรือออกแต่เช้า",
    "👩‍👩‍👧 🇳🇴 👍🏽 ❤️ ½ Ⅷ ① ﬁ ｆｕｌｌ ſ 'ſ",
    "e\u0301 a\u0323\u0307 a\u0307\u0323 \u212b \u1112\u1161\u11ab \uac00\u11a7 \u0958 \u0301",
    "a\u00a0b\u2003c\u3000 \u2028\u2029\u0085\u180e \u180e\u200b\ufeff\x0b\x0c\x1c\x00 \r \n  x   ",
    "<|endoftext|>one <s>two</s> <|im_start|>user\n<|im_end|> <|endoftext| ▁already ▁▁marked",
    "a <mask> b<mask>\n [sep]  c word swordfish _word (word) cafe\u0301! café!",
    "=" * 300 + " " * 70 + "ab" * 200,
]
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_SPLIT = QWEN_SPLIT.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_SPLIT = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CORPUS = Path(argparse.__file__).read_text(encoding="utf-8")[:30_000].split("\n\n") + SAMPLES[:8] * 3


def shuffled_fragments():
    generator = random.Random(0)
    joined = "".join(SAMPLES[:-1])
    starts = [[generator.randrange(len(joined)) for _ in range(8)] for _ in range(200)]
    return ["".join(joined[start : start + generator.randrange(1, 16)] for start in row) for row in starts]


TEXTS = SAMPLES + shuffled_fragments() + CORPUS[:20]


def trained(pre_tokenizer, alphabet=(), special=(), **settings):
    tokenizer = Tokenizer(models.BPE(**settings))
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=list(alphabet), special_tokens=list(special), show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def byte_level(*splits, use_regex=False, add_prefix_space=False, all_bytes=True, **settings):
    last = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)
    alphabet = pre_tokenizers.ByteLevel.alphabet() if all_bytes else ()
    tokenizer = trained(pre_tokenizers.Sequence([*splits, last]) if splits else last, alphabet, **settings)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    return tokenizer


def edited(tokenizer, edit):
    definition = json.loads(tokenizer.to_str())
    edit(definition)
    return Tokenizer.from_str(json.dumps(definition))


def with_parts(tokenizer, **parts):
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    return tokenizer


def with_added(tokenizer, *tokens):
    tokenizer.add_tokens(list(tokens))
    return tokenizer


def template(tokenizer, single):
    special = [(name, tokenizer.token_to_id(name)) for name in single.split() if name != "$A"]
    return processors.TemplateProcessing(single=single, special_tokens=special)


def gpt2():
    return byte_level(use_regex=True)


def falcon():
    steps = [pre_tokenizers.Punctuation("contiguous"), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    steps += [pre_tokenizers.Digits(), pre_tokenizers.Split(Regex("[0-9][0-9][0-9]"), "isolated")]
    return with_parts(gpt2(), pre_tokenizer=pre_tokenizers.Sequence(steps))


def llama3():
    tokenizer = byte_level(pre_tokenizers.Split(Regex(LLAMA3_SPLIT), "isolated"), ignore_merges=True)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template(tokenizer, "<|im_start|> $A")])
    # Words that no merge reaches are what ignore_merges is for.
    return edited(tokenizer, lambda definition: definition["model"].update(merges=definition["model"]["merges"][:300]))


def sentencepiece(fallback_bytes=256, tokens_span_words=False, **parts):
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(fallback_bytes))]
    metaspace = pre_tokenizers.Metaspace(split=not tokens_span_words)
    tokenizer = trained(metaspace, special=special, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = edited(
        tokenizer, lambda definition: definition.update(added_tokens=definition["added_tokens"][:3], pre_tokenizer=None)
    )
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return with_parts(tokenizer, post_processor=template(tokenizer, "<s> $A </s>"), **parts)


def space_marks():
    return normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])


def split_by(pattern, behavior, invert=False):
    return lambda: with_parts(sentencepiece(), pre_tokenizer=pre_tokenizers.Split(pattern, behavior, invert=invert))


BEHAVIORS = ["removed", "isolated", "contiguous", "merged_with_previous", "merged_with_next"]
FAMILIES = {
    "gpt2": gpt2,
    "gpt-neox": lambda: with_added(with_parts(gpt2(), normalizer=normalizers.NFC()), *(" " * n for n in range(2, 25))),
    "llama3": llama3,
    "qwen": lambda: with_parts(
        byte_level(pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated")), normalizer=normalizers.NFC()
    ),
    "smollm2": lambda: byte_level(pre_tokenizers.Digits(individual_digits=True), use_regex=True, all_bytes=False),
    "llama2": lambda: with_added(sentencepiece(normalizer=space_marks()), AddedToken("<mask>", normalized=True)),
    "mistral": lambda: sentencepiece(pre_tokenizer=pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    "metaspace": lambda: sentencepiece(pre_tokenizer=pre_tokenizers.Metaspace(), normalizer=normalizers.NFKC()),
    "tokens-span-words": lambda: sentencepiece(tokens_span_words=True, normalizer=space_marks()),
    "unknown-token": lambda: sentencepiece(fallback_bytes=0xD0, normalizer=space_marks()),
    "unfused-unknown": lambda: trained(pre_tokenizers.Metaspace(), special=["<unk>"], unk_token="<unk>"),
    "prefix-space": lambda: byte_level(pre_tokenizers.Digits(), use_regex=True, add_prefix_space=True),
    "replace-regex": lambda: with_parts(
        gpt2(), normalizer=normalizers.Sequence([normalizers.NFD(), normalizers.Replace(Regex(r" {2,}"), " ")])
    ),
    "added-token-flags": lambda: with_added(
        with_parts(gpt2(), normalizer=normalizers.NFC()),
        AddedToken("<mask>", lstrip=True, normalized=False),
        AddedToken("[sep]", rstrip=True),
        AddedToken("word", single_word=True),
        AddedToken("café!", normalized=True),
    ),
    "falcon": falcon,
    "bloom": lambda: byte_level(pre_tokenizers.Split(Regex(r" ?[^(\s|[.,!?…。，、।۔،])]+"), "isolated")),
    "mistral-nemo": lambda: byte_level(pre_tokenizers.Split(Regex(TEKKEN_SPLIT), "isolated"), ignore_merges=True),
    "roberta": lambda: with_parts(gpt2(), post_processor=processors.RobertaProcessing(("b", 7), ("a", 5))),
    "whitespace": lambda: trained(pre_tokenizers.Whitespace()),
    "whitespace-split": lambda: trained(pre_tokenizers.WhitespaceSplit()),
    "empty-matches": split_by(Regex(r"(?=e)|\d*"), "isolated"),
    **{behavior: split_by("e", behavior) for behavior in BEHAVIORS},
    "inverted": split_by(Regex(r"[a-r]{1,3}"), "removed", invert=True),
}


def json_lines(texts):
    return "".join(json.dumps({"text": text}) + "\n" for text in texts)


def tokens_of(result):
    return [json.loads(line)["tokens"] for line in result.stdout.splitlines()]


def assert_same_ids(depthroute, path):
    reference = Tokenizer.from_file(str(path))
    rows = tokens_of(depthroute("tokenize", path, "--input", "-", input=json_lines(TEXTS)))
    for text, tokens in zip(TEXTS, rows, strict=True):
        assert tokens == reference.encode(text).ids, repr(text)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpt2")
    gpt2().save(str(path / "tokenizer.json"))
    return path


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_equal_the_librarys(depthroute, tmp_path, family):
    FAMILIES[family]().save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(depthroute, tmp_path / "tokenizer.json")


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\w", r"[\w]", r"\W", r".\b", r".\B", r"\d", r"\s", r"\S", r"[\Sa]", r"\v", r"[\u4e00-\u9fa5]"),
        *(r"\p{Han}", r"\P{Hiragana}", r"[\p{^Devanagari}]", r"\p{Lu}", r"(?i:[a-z])", r"[a[0-9]]"),
    ],
)
def test_a_class_takes_the_characters_that_the_librarys_does(depthroute, tmp_path, pattern):
    # Those of Unicode 3.2 whose category has stayed, so that the tables' versions do not matter.
    letters = [chr(code) for code in range(0x5000) if unicodedata.ucd_3_2_0.category(chr(code)) != "Cn"]
    letters = [letter for letter in letters if unicodedata.category(letter) == unicodedata.ucd_3_2_0.category(letter)]
    text = "".join(letter for letter in letters if unicodedata.category(letter) != "Mn" or letter < "\u0363")
    tokenizer = Tokenizer(models.BPE({letter: ord(letter) for letter in text}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "removed")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    [tokens] = tokens_of(depthroute("tokenize", tmp_path, "--input", "-", input=json_lines([text])))
    assert set(tokens) ^ set(tokenizer.encode(text).ids) == set()


def flagged(content, **flags):
    return {"content": content, "normalized": False, "lstrip": False, "rstrip": False, "single_word": False} | flags


def assert_ids_of_transformers(depthroute, folder):
    from transformers import AutoTokenizer

    texts = [*SAMPLES, "a <new> b<other>  the <pad><|im_end|>  c"]
    rows = tokens_of(depthroute("tokenize", folder, "--input", "-", input=json_lines(texts)))
    assert rows == AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]


@pytest.mark.parametrize(
    ("config", "files"),
    [
        ({}, {"added_tokens.json": {"<other>": 904, "<new>": 903}}),
        ({"pad_token": "<pad>", "eos_token": "the", "additional_special_tokens": ["<new>"]}, {}),
        ({"extra_special_tokens": {"image_token": "<new>"}, "mask_token": "<other>"}, {}),
        ({"pad_token": "<new>"}, {"special_tokens_map.json": {"pad_token": flagged("<pad>", lstrip=True)}}),
        ({"added_tokens_decoder": {"902": flagged("<|im_end|>", rstrip=True, special=True)}}, {}),
        ({"added_tokens_decoder": {}}, {"added_tokens.json": {"<new>": 903}}),
        ({"split_special_tokens": True}, {}),
        ({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}, {}),
    ],
)
def test_the_files_beside_it_count_as_in_transformers(depthroute, tmp_path, folder, config, files):
    (tmp_path / "tokenizer.json").write_bytes((folder / "tokenizer.json").read_bytes())
    config = {"tokenizer_class": "PreTrainedTokenizerFast"} | config
    for name, content in (files | {"tokenizer_config.json": config}).items():
        (tmp_path / name).write_text(json.dumps(content))
    assert_ids_of_transformers(depthroute, tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", {"model_type": "gpt2"}),
        ("tokenizer_config.json", {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True, "bos_token": "<new>"}),
        ("tokenizer_config.json", {"tokenizer_class": "Qwen2Tokenizer", "additional_special_tokens": ["<|im_end|>"]}),
    ],
)
def test_vocab_and_merges_are_read_by_their_class(depthroute, tmp_path, folder, name, content):
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(tmp_path))
    (tmp_path / name).write_text(json.dumps(content))
    assert_ids_of_transformers(depthroute, tmp_path)
    depthroute("prepare", "-", "--tokenizer", tmp_path, "--out", tmp_path / "data", input=json_lines(CORPUS))
    assert_ids_of_transformers(depthroute, tmp_path / "data")
    texts = {"input": json_lines(SAMPLES)}
    outputs = [depthroute("tokenize", path, "--input", "-", **texts).stdout for path in (tmp_path, tmp_path / "data")]
    assert outputs[0] == outputs[1]


def test_other_layouts_are_refused_by_name(refused, tmp_path):
    (tmp_path / "tokenizer.model").touch()
    assert "only tokenizer.model; convert it" in refused("tokenize", tmp_path, "--text", "a")
    models.BPE({"a": 0}, []).save(str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "CLIPTokenizer"}')
    assert "not CLIPTokenizer" in refused("tokenize", tmp_path, "--text", "a")


def test_rows_in_another_encoding(depthroute, refused, tmp_path, folder):
    (tmp_path / "in.jsonl").write_text('{"text": "żółć"}', encoding="cp1250")
    words = ["tokenize", folder, "--input", tmp_path / "in.jsonl"]
    assert "in.jsonl:1: the text is not UTF-8" in refused(*words)
    assert depthroute(*words, "--encoding", "cp1250").stdout == depthroute("tokenize", folder, "--text", "żółć").stdout
    assert "only to --input" in refused("tokenize", folder, "--text", "a", "--encoding", "cp1250")


def test_reads_the_oldest_layout(depthroute, tmp_path, folder):
    definition = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    model = definition["model"]
    definition["model"] = {"vocab": model["vocab"], "merges": [" ".join(pair) for pair in model["merges"]]}
    del definition["pre_tokenizer"]["use_regex"]
    (tmp_path / "old.json").write_text(json.dumps(definition))
    assert_same_ids(depthroute, tmp_path / "old.json")


def test_a_trained_tokenizer_means_the_same_elsewhere(depthroute, tmp_path):
    from transformers import AutoTokenizer

    (tmp_path / "corpus.jsonl").write_text(json_lines(CORPUS))
    depthroute("prepare", tmp_path / "corpus.jsonl", "--out", tmp_path / "data", "--vocab", 700)
    assert_same_ids(depthroute, tmp_path / "data" / "tokenizer.json")

    # The model's type must not make transformers swap in that family's own splitting rules.
    (tmp_path / "data" / "config.json").write_text('{"model_type": "qwen3"}')
    opened = AutoTokenizer.from_pretrained(tmp_path / "data")
    assert (len(opened), opened.eos_token_id) == (700, 699)
    rows = tokens_of(depthroute("tokenize", tmp_path / "data", "--input", "-", input=json_lines(SAMPLES)))
    assert rows == opened(SAMPLES)["input_ids"]
    assert opened.batch_decode(rows) == SAMPLES


def test_text_flag(depthroute, folder):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for text in (SAMPLES[6], ""):
        assert tokens_of(depthroute("tokenize", folder, "--text", text)) == [reference.encode(text).ids]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(depthroute, tmp_path, folder, encoding):
    definition = (folder / "tokenizer.json").read_text(encoding="utf-8")
    (tmp_path / "tokenizer.json").write_text(definition, encoding=encoding, newline="\r\n")
    (tmp_path / "in.jsonl").write_text('{"text": "früh"}\n\n{"text": "b"}', encoding=encoding, newline="\r\n")
    expected = depthroute("tokenize", folder, "--input", "-", input=json_lines(["früh", "b"]))
    assert depthroute("tokenize", tmp_path, "--input", tmp_path / "in.jsonl").stdout == expected.stdout


@pytest.mark.parametrize(
    ("part", "component", "name"),
    [
        ("model", models.WordPiece({"a": 0}, unk_token="a"), "WordPiece"),
        ("model", models.Unigram([("a", 0.0)]), "Unigram"),
        ("model", models.BPE({"a": 0}, [], dropout=0.1), "dropout"),
        ("model", models.BPE({"a": 0}, [], end_of_word_suffix="</w>"), "end_of_word_suffix"),
        ("normalizer", normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()]), "Lowercase"),
        ("pre_tokenizer", pre_tokenizers.UnicodeScripts(), "UnicodeScripts"),
        ("pre_tokenizer", pre_tokenizers.Sequence([pre_tokenizers.ByteLevel(), pre_tokenizers.Metaspace()]), "Meta"),
        ("pre_tokenizer", pre_tokenizers.Split(Regex("[a-z&&[^e]]"), "isolated"), "nested character classes"),
        ("pre_tokenizer", pre_tokenizers.Split(Regex("(?m:a.)"), "isolated"), "(?m is not supported"),
        ("pre_tokenizer", pre_tokenizers.Split(Regex("(?i:ß)"), "isolated"), "only for ASCII"),
        ("pre_tokenizer", pre_tokenizers.Split(Regex("a{2}?"), "isolated"), "{n}? is not supported"),
        ("post_processor", processors.BertProcessing(("a", 0), ("b", 1)), "BertProcessing"),
        ("decoder", decoders.CTC(), "CTC"),
    ],
)
def test_an_unsupported_component_is_refused_by_name(refused, tmp_path, part, component, name):
    with_parts(Tokenizer(models.BPE({"a": 0}, [])), **{part: component}).save(str(tmp_path / "tokenizer.json"))
    message = refused("tokenize", tmp_path, "--text", "a")
    assert f"tokenizer.json: {part}: " in message
    assert name in message


def test_bad_arguments_are_refused(refused, tmp_path, folder):
    assert "--text or --input" in refused("tokenize", folder)
    assert "--text or --input" in refused("tokenize", folder, "--text", "a", "--input", "-")
    assert "holds no rows" in refused("tokenize", folder, "--input", "-")
    assert "has no tokenizer.json" in refused("tokenize", tmp_path, "--text", "a")
    (tmp_path / "in.jsonl").write_text('{"text": "a"}\n{"txt": "b"}\n')
    assert "in.jsonl:2: 'text' is missing" in refused("tokenize", folder, "--input", tmp_path / "in.jsonl")
