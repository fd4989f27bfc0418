"""A checkpoint's files: what they say about the model, and why some cannot be served."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad, MissingFile, WorkerError
from backends.transformers.checkpoint.model_class import BARE, CLASSIFIER, choose_model_class
from backends.transformers.checkpoint.progress import reporting_bar
from backends.transformers.checkpoint.sentence_files import read_sentence_settings

log = logging.getLogger(__name__)


class Checkpoint:
    """Reads the small files at once, and the weights only in `load_weights`."""

    def __init__(self, request: pb.LoadRequest) -> None:
        self.name = request.model
        # Always True or False: left unset, transformers asks on standard input.
        self._trust = {"trust_remote_code": request.trust_remote_code}
        with self.reading("config.json"):
            self.config = transformers.AutoConfig.from_pretrained(self.name, **self._trust)
            self.text_config = self.config.get_text_config()
            self.sentence = read_sentence_settings(self.name)
            has_pooling = bool(self.sentence.pooling)
            self.class_name = choose_model_class(request, self.config, has_pooling=has_pooling)
            self._model_class = getattr(transformers, self.class_name)
            self._settings = [self.config, self.text_config]
            with suppress(OSError):  # the file is optional
                self._settings.insert(0, transformers.GenerationConfig.from_pretrained(self.name))
        with self.reading("tokenizer"):
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, **self._trust)
        # With no files to read, transformers makes up a tokenizer that knows next to nothing.
        if len(self.tokenizer) <= len(self.tokenizer.added_tokens_decoder) + 1:
            raise CannotLoad(
                f"{self.name} has no tokenizer. Add the tokenizer.json and tokenizer_config.json "
                "that were published with the weights."
            )

    @property
    def generates(self) -> bool:
        return self.class_name not in (BARE, CLASSIFIER)

    @property
    def encoder_decoder(self) -> bool:
        return bool(self.config.is_encoder_decoder)

    @property
    def end_tokens(self) -> list[int]:
        return self._token_ids("eos_token_id")

    @property
    def decoder_start(self) -> list[int]:
        """What an encoder-decoder's decoder reads before the reply."""
        start = self._token_ids("decoder_start_token_id") or self._token_ids("bos_token_id")
        return start[:1] + self._token_ids("forced_bos_token_id")[:1]

    @property
    def chat_templates(self) -> dict[str, str]:
        templates = self.tokenizer.chat_template or {}
        named = {"default": templates} if isinstance(templates, str) else templates
        return {name: named[name] for name in ("default", "tool_use") if name in named}

    def count_parameters(self) -> int:
        with self.reading("model"), torch.device("meta"):
            outline = self._model_class.from_config(self.config, **self._trust)
        return int(outline.num_parameters())

    def load_weights(
        self, dtype: torch.dtype, on_progress: Callable[[], None]
    ) -> transformers.PreTrainedModel:
        bar = reporting_bar(on_progress)
        transformers.logging.set_tqdm_hook(lambda _, args, kwargs: bar(*args, **kwargs))
        with self.reading("weights"):
            if not Path(self.name).is_dir():
                # from_pretrained would download them too, but with no sign of life.
                snapshot_download(self.name, allow_patterns="model*.safetensors", tqdm_class=bar)
            model, report = self._model_class.from_pretrained(
                self.name,
                dtype=dtype,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # they are refused below, by name
                **self._trust,
            )
        # No embedding passes through BERT's pooler, which a bare model always has.
        missing = [key for key in report["missing_keys"] if not key.startswith("pooler.")]
        if lacking := sorted([*missing, *(key[0] for key in report["mismatched_keys"])]):
            raise CannotLoad(
                f"{self.name} lacks {len(lacking)} of the tensors that its config.json calls for, "
                f"or holds them in another shape, such as {lacking[0]}. They would be filled at "
                "random. Download the checkpoint again, or use one that was saved for this use."
            )
        return model

    @contextmanager
    def reading(self, part: str) -> Iterator[None]:
        """Turn whatever the libraries raise into a refusal."""
        try:
            yield
        except WorkerError:
            raise
        except Exception as error:
            log.debug("Cannot load the %s", part, exc_info=True)
            raise self._refusal(part, error) from error

    def _refusal(self, part: str, error: Exception) -> WorkerError:
        if isinstance(error.__cause__ or error, GatedRepoError):
            return CannotLoad(
                f"{self.name} is gated. Accept its terms on Hugging Face, and set HF_TOKEN."
            )
        if isinstance(error.__cause__ or error, RepositoryNotFoundError):
            return MissingFile(
                f"{self.name} is neither a folder here nor a model on Hugging Face. "
                "Check parameters.model, or set HF_TOKEN if the model is private."
            )
        if "trust_remote_code=True" in str(error):
            return CannotLoad(
                f"{self.name} needs Python code of its own to run. If you trust its publisher, "
                "set trust_remote_code: true in the model's YAML.",
                keys=["trust_remote_code"],
            )
        return CannotLoad(
            f"Cannot load the {part} of {self.name}. Check that its files are whole, and that "
            f"transformers {transformers.__version__} is new enough for it. "
            f"{type(error).__name__}: {error}"
        )

    def _token_ids(self, key: str) -> list[int]:
        """Every id that the files give under this key, generation_config.json's first."""
        ids: list[int] = []
        for settings in self._settings:
            value: Any = getattr(settings, key, None)
            ids += [value] if isinstance(value, int) else value or []
        return ids
