"""`prepare`, with its output read back by the `tokenizers` library."""

import gzip
import json
import random
import struct
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

Run = Callable[..., CompletedProcess[str]]
Refuse = Callable[..., str]

WORDS = ["the", "a", "layer", "reads", "from", "earlier", "values", "naïve", "深さ", "42", "it's", "(so)", "\n", "\n  "]


def prose(seed: int, words: int) -> str:
    return "Once " + " ".join(random.Random(seed).choices(WORDS, k=words)) + " more.\n"


DOCUMENTS = [prose(seed, 80) for seed in range(40)]


def as_json_lines(documents: list[str], field: str = "text") -> str:
    return "".join(json.dumps({field: document}, ensure_ascii=False) + "\n" for document in documents)


def write(path: Path, content: str | bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def snapshot(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def read_ids(folder: Path, split: str) -> list[int]:
    ids: list[int] = []
    for name in json.loads((folder / "dataset.json").read_text())[split]["files"]:
        data = (folder / name).read_bytes()
        magic, version, count = struct.unpack_from("<3i", data)
        assert (magic, version) == (20240520, 1)
        ids += struct.unpack(f"<{count}H", data[1024:])
    return ids


def read_documents(folder: Path, split: str) -> list[str]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    end = tokenizer.token_to_id("<|endoftext|>")
    documents: list[list[int]] = [[]]
    for token in read_ids(folder, split):
        if token == end:
            documents.append([])
        else:
            documents[-1].append(token)
    assert documents.pop() == []
    return [tokenizer.decode(document) for document in documents]


@pytest.fixture(scope="module")
def rows(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write(tmp_path_factory.mktemp("rows") / "rows.jsonl", as_json_lines(DOCUMENTS))


@pytest.fixture(scope="module")
def reference(depthroute: Run, rows: Path) -> Path:
    depthroute("prepare", rows, "--out", rows.parent / "data", "--vocab", 290)
    return rows.parent / "data"


def test_every_document_lands_whole_on_one_side(reference: Path) -> None:
    train, held_out = read_documents(reference, "train"), read_documents(reference, "held_out")
    assert 1 <= len(held_out) <= 2
    assert train == [document for document in DOCUMENTS if document not in held_out]
    assert set(held_out) < set(DOCUMENTS)


def test_json_output_is_the_manifest(depthroute: Run, rows: Path, tmp_path: Path) -> None:
    result = json.loads(depthroute("prepare", rows, "--out", tmp_path, "--held-out", 0, "--json").stdout)
    assert result == json.loads((tmp_path / "dataset.json").read_text())
    assert result["train"]["documents"] == len(DOCUMENTS)
    assert result["train"]["bytes"] == len("".join(DOCUMENTS).encode())
    assert result["train"]["tokens"] == len(read_ids(tmp_path, "train"))
    assert result["held_out"] == {"documents": 0, "bytes": 0, "tokens": 0, "files": []}


def test_a_folder_of_files_saved_in_many_ways_gives_the_same_bytes(
    depthroute: Run, reference: Path, tmp_path: Path
) -> None:
    ways: list[Callable[[str], bytes]] = [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"\n\n{text}\n\n".encode(),
        lambda text: gzip.compress(text.removesuffix("\n").encode()),
    ]
    corpus = tmp_path / "my córpus"
    for index, document in enumerate(DOCUMENTS):
        write(corpus / f"part {index // 10}" / f"{index:02}.txt", ways[index % len(ways)](document))
    write(corpus / "notes.md", "not included")
    write(corpus / "test" / "a.txt", "excluded")
    write(corpus / "image.png", bytes(100))
    out = tmp_path / "new" / "data"
    result = depthroute(
        "prepare", corpus, "--include", "*.txt", "*.png", "--exclude", "test", "--out", out, "--vocab", 290
    )
    assert "image.png: skipped as binary data" in result.stderr
    assert snapshot(out) == snapshot(reference)


def test_a_pipe_into_the_working_directory(depthroute: Run, reference: Path, tmp_path: Path) -> None:
    piped = as_json_lines(DOCUMENTS, "body")
    depthroute(
        "prepare", "-", "--text-field", "body", "--out", ".", "--tokenizer", reference, input=piped, cwd=tmp_path
    )
    assert snapshot(tmp_path) == snapshot(reference)


def test_one_big_file_is_tokenized_as_a_whole_on_any_number_of_threads(depthroute: Run, tmp_path: Path) -> None:
    text = prose(0, 250_000)
    book = write(tmp_path / "book.txt", text)
    for threads in (1, 5):
        result = depthroute("prepare", book, "--out", tmp_path / str(threads), "--vocab", 290, "--threads", threads)
        assert "its last 5.0% is held out" in result.stderr
    assert snapshot(tmp_path / "1") == snapshot(tmp_path / "5")
    [train], [held_out] = read_documents(tmp_path / "1", "train"), read_documents(tmp_path / "1", "held_out")
    assert train + held_out == text
    assert len(train.encode()) > 2**20
    tokenizer = Tokenizer.from_file(str(tmp_path / "1" / "tokenizer.json"))
    assert read_ids(tmp_path / "1", "train")[:-1] == tokenizer.encode(train).ids


def test_the_tokenizer_never_sees_held_out_text(depthroute: Run, tmp_path: Path) -> None:
    book = write(tmp_path / "book.txt", prose(0, 5000) + "zzzz\n" * 100)
    result = depthroute("prepare", book, "--out", tmp_path / "data")
    assert "too small for --vocab 4096" in result.stderr
    assert "zzzz" in read_documents(tmp_path / "data", "held_out")[0]
    assert "zz" not in Tokenizer.from_file(str(tmp_path / "data" / "tokenizer.json")).get_vocab()


def test_a_special_tokens_spelling_becomes_that_token_unless_asked(depthroute: Run, tmp_path: Path) -> None:
    tales = [prose(seed, 20) for seed in range(30)]
    book = write(tmp_path / "a.txt", "<|endoftext|>".join(tales))
    depthroute("prepare", book, "--out", tmp_path / "ids", "--held-out", 0)
    assert read_documents(tmp_path / "ids", "train") == tales
    assert "endoftext" not in Tokenizer.from_file(str(tmp_path / "ids" / "tokenizer.json")).get_vocab()
    depthroute("prepare", book, "--out", tmp_path / "text", "--held-out", 0, "--special-tokens", "text")
    assert read_documents(tmp_path / "text", "train") == ["<|endoftext|>".join(tales)]


def test_the_encoding_that_is_named_is_read(depthroute: Run, tmp_path: Path) -> None:
    text = "Zażółć gęślą jaźń.\n" * 20
    book = write(tmp_path / "a.txt", text.encode("cp1250"))
    depthroute("prepare", book, "--encoding", "cp1250", "--out", tmp_path / "data", "--held-out", 0)
    assert read_documents(tmp_path / "data", "train") == [text]


def test_held_out_text_that_training_has_too_is_reported(depthroute: Run, reference: Path, tmp_path: Path) -> None:
    assert json.loads((reference / "dataset.json").read_text())["held_out_in_train"] == 0
    book = write(tmp_path / "a.txt", prose(0, 1000) * 5)
    result = depthroute("prepare", book, "--out", tmp_path / "data", "--vocab", 260)
    assert "100.0% of the held-out text also stands in the training split" in result.stdout


def test_both_splits_come_from_the_text_that_a_limit_needs(depthroute: Run, tmp_path: Path) -> None:
    lines = [f"{number} {prose(number, 10)}" for number in range(3000)]
    book = write(tmp_path / "a.txt", "".join(lines))
    depthroute("prepare", book, "--out", tmp_path / "data", "--vocab", 290, "--max-tokens", 10_000)
    assert len(read_ids(tmp_path / "data", "train")) == 10_000
    [train], [held_out] = read_documents(tmp_path / "data", "train"), read_documents(tmp_path / "data", "held_out")
    assert len(train) <= "".join(lines).index(held_out) < 1.2 * len(train)


def test_a_limit_is_met_however_well_the_text_compresses(depthroute: Run, refused: Refuse, tmp_path: Path) -> None:
    text = as_json_lines([f"{number}" + " incomprehensibilities" * 50 for number in range(1000)])
    flags = ["--vocab", 300, "--max-tokens", 20_000]
    depthroute("prepare", write(tmp_path / "a.jsonl", text), *flags, "--out", tmp_path / "data")
    assert len(read_ids(tmp_path / "data", "train")) == 20_000
    assert "cannot be read again" in refused("prepare", "-", *flags, "--out", tmp_path / "piped", input=text)


def test_an_out_that_holds_anything_is_left_alone(refused: Refuse, rows: Path, tmp_path: Path) -> None:
    kept = write(tmp_path / "kept", "mine")
    for out in (tmp_path, kept):
        assert f"--out {out} already exists" in refused("prepare", rows, "--out", out)
    assert snapshot(tmp_path) == {"kept": b"mine"}


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        ("a.txt", "", [], "too little data: found no text in a.txt"),
        ("a.txt", "hello", [], "too little data: found 6 bytes"),
        ("a.jsonl", as_json_lines(["a"] * 300), [], "leaves no training text"),
        ("a.jsonl", as_json_lines(DOCUMENTS) + "{oops\n", [], "a.jsonl:41: invalid JSON"),
        ("a.jsonl.gz", gzip.compress(as_json_lines(DOCUMENTS).encode())[:-20], [], "a.jsonl.gz is truncated"),
        ("a.xlsx", "PK", [], "a.xlsx as text: it is a spreadsheet"),
        ("a.txt", DOCUMENTS[0], ["absent.txt"], "absent.txt: No such file"),
        ("a.txt", DOCUMENTS[0], ["--exclude", "*.txt"], "pass --include and --exclude"),
        ("a.txt", DOCUMENTS[0], ["--held-out", "5"], "--held-out must be at most 0.5"),
        ("a.txt", DOCUMENTS[0], ["--vocab", "300", "--tokenizer", "."], "give only one"),
        ("a.txt", "Zażółć".encode("cp1250"), [], "a.txt:1: the text is not UTF-8"),
        ("a.txt", DOCUMENTS[0], ["--encoding", "polish"], "--encoding 'polish' is not known"),
        ("a.txt", DOCUMENTS[0], ["--text-field", "body"], "--text-field applies to JSON and tables"),
        ("a.txt", DOCUMENTS[0], ["--include", "*.py"], "--include chooses within a folder"),
        ("a.txt", DOCUMENTS[0], ["--subset", "en"], "--subset applies only"),
        ("a.txt", DOCUMENTS[0], ["--seed", "1"], "--seed has no documents to choose"),
        ("a.txt", DOCUMENTS[0], ["--seed", "1", "--held-out", "0"], "--held-out 0 leaves none"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_input_gets_one_error_and_leaves_nothing(
    refused: Refuse, tmp_path: Path, name: str, content: str | bytes, flags: list[str], message: str
) -> None:
    write(tmp_path / name, content)
    assert message in refused("prepare", name, *flags, "--out", "new/data", cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def count_documents(depthroute: Run, out: Path, *words: object) -> tuple[int, str]:
    result = depthroute("prepare", *words, "--out", out, "--vocab", 260, "--held-out", 0, "--json")
    return json.loads(result.stdout)["train"]["documents"], result.stderr


def test_patterns_do_not_see_the_folders_above_the_input(depthroute: Run, tmp_path: Path) -> None:
    corpus = tmp_path / "docs" / "corpus"
    for index, name in enumerate(["a.txt", "b.txt", "docs/c.txt"]):
        write(corpus / name, DOCUMENTS[index])
    assert count_documents(depthroute, tmp_path / "one", corpus, "--include", "docs/**/*.txt")[0] == 1
    assert count_documents(depthroute, tmp_path / "two", corpus, "--exclude", "docs/*")[0] == 2


def test_a_pattern_that_repeats_the_input_is_refused(refused: Refuse, tmp_path: Path) -> None:
    write(tmp_path / "corpus" / "drafts" / "a.txt", DOCUMENTS[0])
    assert "write 'drafts'" in refused("prepare", "corpus", "--exclude", "corpus/drafts", "--out", "out", cwd=tmp_path)


def test_settings_beside_a_corpus_are_skipped_unless_named(depthroute: Run, refused: Refuse, tmp_path: Path) -> None:
    corpus = write(tmp_path / "corpus" / "a.txt", DOCUMENTS[0]).parent
    stray = write(corpus / "locale.json", '{"text":{"en":"Hello"}}')
    documents, notices = count_documents(depthroute, tmp_path / "data", corpus)
    assert documents == 1
    assert "locale.json:1: skipped" in notices
    assert "locale.json" in refused("prepare", stray, "--out", tmp_path / "named")


def test_a_bad_row_is_an_error_in_a_folder_too(refused: Refuse, tmp_path: Path) -> None:
    corpus = write(tmp_path / "corpus" / "a.txt", DOCUMENTS[0]).parent
    write(corpus / "shard.jsonl", '{"text": "fine"}\n{"text": \n')
    assert "shard.jsonl:2" in refused("prepare", corpus, "--out", tmp_path / "data")


def test_documents_begin_as_prompts_do_however_long(depthroute: Run, tmp_path: Path) -> None:
    """Like Llama 2's, this tokenizer puts <s> and a space before a text."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.train_from_iterator(DOCUMENTS, trainers.BpeTrainer(special_tokens=["<s>", "</s>"], show_progress=False))
    tokenizer.pre_tokenizer = None
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    documents = [DOCUMENTS[0], prose(1, 300_000), DOCUMENTS[2]]
    rows = write(tmp_path / "rows.jsonl", as_json_lines(documents))
    depthroute("prepare", rows, "--tokenizer", tmp_path, "--held-out", 0, "--out", tmp_path / "data")
    expected = [token for document in documents for token in [*tokenizer.encode(document).ids, 1]]
    is_same = read_ids(tmp_path / "data", "train") == expected  # pytest would take minutes to show a difference
    assert is_same
