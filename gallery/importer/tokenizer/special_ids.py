"""The BOS and EOS tokens, and whether the tokenizer adds them by itself."""

import logging
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from gallery.documents import read_json, validate
from gallery.errors import GalleryError
from gallery.importer.config import Config, unsupported
from gallery.importer.tokenizer.files import (
    AddedToken,
    GenerationConfig,
    SpecialTokens,
    TokenizerConfig,
    TokenizerJson,
    VocabToken,
    flatten,
)

log = logging.getLogger(__name__)

Frame = tuple[str | None, str | None]


@dataclass(frozen=True)
class SpecialIds:
    bos: int
    ends: list[int]  # the tokenizer's own EOS comes first
    unknown: int | None
    padding: int | None
    add_bos: bool
    add_eos: bool


def read_special_ids(
    folder: Path,
    config: Config,
    settings: TokenizerConfig,
    definition: TokenizerJson | None,
    tokens: list[VocabToken],
) -> SpecialIds:
    ids = {token.text: token_id for token_id, token in enumerate(tokens)}
    older = read_json(SpecialTokens, folder / "special_tokens_map.json")

    def find(token: str | AddedToken | None) -> int | None:
        if token is None:
            return None
        return ids.get(token if isinstance(token, str) else token.content)

    bos_token = settings.bos_token or older.bos_token
    eos_token = settings.eos_token or older.eos_token
    if frame := _read_frame(definition):
        before, after = frame
        add_bos, add_eos = before is not None, after is not None
        bos_token, eos_token = before or bos_token, after or eos_token
    else:
        # Llama's tokenizer class, which reads a lone tokenizer.model, adds BOS unless told not to.
        add_bos = definition is None if settings.add_bos_token is None else settings.add_bos_token
        add_eos = bool(settings.add_eos_token)

    ends = _end_ids(folder, config, find(eos_token))
    bos = find(bos_token)
    if bos is None and config.bos_token_id in range(len(tokens)):
        bos = config.bos_token_id
    return SpecialIds(
        # Left unset, llama.cpp would take an ordinary token for BOS.
        bos=ends[0] if bos is None else bos,
        ends=ends,
        unknown=find(settings.unk_token or older.unk_token),
        padding=find(settings.pad_token or older.pad_token),
        add_bos=add_bos and bos is not None,
        add_eos=add_eos,
    )


def _end_ids(folder: Path, config: Config, eos: int | None) -> list[int]:
    listed = read_json(GenerationConfig, folder / "generation_config.json").eos_token_id
    if listed is None:
        listed = config.eos_token_id
    ends = []
    for token_id in dict.fromkeys([eos, *(listed if isinstance(listed, list) else [listed])]):
        if token_id is None:
            continue
        if 0 <= token_id < config.vocab_size:
            ends.append(token_id)
        else:
            log.warning(f"The end token {token_id} is left out: the model has no such id.")
    if not ends:
        raise GalleryError(
            f"{folder} names no end token, so no answer would end. "
            "Set eos_token_id in its generation_config.json."
        )
    return ends


class _Piece(BaseModel):
    id: str


class _Template(BaseModel):
    single: list[dict[str, _Piece]]


def _read_frame(definition: TokenizerJson | None) -> Frame | None:
    """The tokens that tokenizer.json puts before and after a text; None if it does not say."""
    frame: Frame | None = None
    for step in flatten(definition.post_processor if definition else None):
        if step.type == "ByteLevel":  # only adjusts offsets
            continue
        if step.type != "TemplateProcessing":
            raise unsupported(f"the tokenizer's post-processor {step.type}")
        pieces = validate(_Template, step.options, "tokenizer.json's post_processor").single
        match [piece["SpecialToken"].id if "SpecialToken" in piece else None for piece in pieces]:
            case [None]:
                frame = None, None
            case [before, None]:
                frame = before, None
            case [None, after]:
                frame = None, after
            case [before, None, after]:
                frame = before, after
            case _:
                raise unsupported("a tokenizer that puts several tokens before or after a text")
    return frame
