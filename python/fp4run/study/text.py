"""From a file of text, or of JSON lines, to batches of windows of tokens."""

import json
from pathlib import Path
from typing import Any

import torch

from fp4run.study.system import StudyError

BATCH_TOKENS = 16384  # pass through a block together, so that its weights move once for them all
MOST_CHARACTERS_PER_TOKEN = 100  # so that a huge file is not tokenized to its end


def read_text(path: Path, most_characters: int = -1) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(most_characters)
    except OSError as error:
        raise StudyError(f"{path}: {error.strerror}; name a text file") from error
    except UnicodeDecodeError as error:
        byte = error.object[error.start]
        raise StudyError(f"{path}: byte {byte:#x} is not UTF-8; convert the file") from error
    if not text.strip():
        raise StudyError(f"{path}: it is empty; give some text for the model to read")
    return text


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(message, dict) and {"role", "content"} <= message.keys() for message in value
    )


def tokenize_record(record: Any, tokenizer: Any) -> list[int]:
    if isinstance(record, dict):
        record = record.get("messages", record.get("text"))
    if isinstance(record, str):
        return list(tokenizer(record, verbose=False)["input_ids"])
    if not record or not is_chat(record):
        raise ValueError('it has neither a "text" nor "messages" with a "role" and a "content"')
    if not tokenizer.chat_template:
        raise ValueError("it is a chat, and the model has no chat template")
    chat = tokenizer.apply_chat_template(record, tokenize=False)
    return list(tokenizer(chat, add_special_tokens=False, verbose=False)["input_ids"])


def tokenize_lines(path: Path, tokenizer: Any, wanted: int) -> list[int]:
    ids: list[int] = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if len(ids) >= wanted:
            break
        try:
            ids += tokenize_record(json.loads(line), tokenizer) if line.strip() else []
        except Exception as error:  # a chat template may raise anything
            cause = f"it is not JSON: {error.msg}" if type(error) is json.JSONDecodeError else error
            raise StudyError(f"{path}:{number}: {cause}; repair or remove the line") from error
    return ids


def read_tokens(path: Path, tokenizer: Any, most: int, least: int) -> torch.Tensor:
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        ids = tokenize_lines(path, tokenizer, most)
    else:
        ids = tokenize_record(read_text(path, most * MOST_CHARACTERS_PER_TOKEN), tokenizer)
    if len(ids) < least:
        raise StudyError(
            f"{path}: it has {len(ids)} tokens, and {least} are needed; give a longer text, or a "
            "lower --tokens"
        )
    return torch.tensor(ids[:most])


def batches(ids: torch.Tensor, context: int) -> list[torch.Tensor]:
    """Each is [windows, tokens]. A last window that is shorter is a batch of its own."""
    whole = len(ids) // context * context
    full = ids[:whole].view(-1, context).split(max(BATCH_TOKENS // context, 1))
    return [batch for batch in (*full, ids[None, whole:]) if batch.numel()]
