"""The list of backends. The controller imports this, so it must import no engine."""

import importlib.util
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

TARGET_VARIABLE, FOLDER_VARIABLE = "PODIUM_ADAPTER_TARGET", "PODIUM_ADAPTER_FOLDER"
NAME_VARIABLE = "PODIUM_ADAPTER_NAME"


@dataclass(frozen=True)
class BackendEntry:
    name: str
    module: str  # started with `python -m`
    needs: tuple[str, ...]  # top-level modules of its engine
    extra: str | None  # the extra that installs them, if they are optional
    recognises: Callable[[str], bool]  # whether a model looks like one of this backend's
    aliases: tuple[str, ...] = ()
    tries_any: bool = False  # greedy loading also offers it models that it does not recognise
    environment: tuple[tuple[str, str], ...] = ()  # for what is read before Python starts
    single: bool = False  # its workers share one engine, which holds one model at a time
    uses_gpu: bool = False  # if there is one

    def missing_modules(self) -> list[str]:
        return [name for name in self.needs if importlib.util.find_spec(name) is None]


def is_hub_id(model: str) -> bool:
    """`owner/name`, as opposed to a model file in a subfolder."""
    is_file = model.endswith((".gguf", ".bin", ".onnx", ".safetensors"))
    return not is_file and bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", model))


def _head(model: str) -> bytes:
    try:
        with Path(model).open("rb") as file:
            return file.read(12)
    except OSError:
        return b""


def _is_gguf(model: str) -> bool:
    return head.startswith(b"GGUF") if (head := _head(model)) else model.lower().endswith(".gguf")


def _is_checkpoint(model: str) -> bool:
    return (Path(model).is_dir() and not _is_pipeline(model)) or is_hub_id(model)


def _is_whisper(model: str) -> bool:
    """Old language models have the same magic, but not Whisper's 1,500 audio positions."""
    head = _head(model)
    return head[:4] == b"lmgg" and int.from_bytes(head[8:], "little") == 1500


def _is_voice(model: str) -> bool:
    return model.lower().endswith(".onnx")


def _is_pipeline(model: str) -> bool:
    return (Path(model) / "model_index.json").is_file()


def _may_be_pipeline(model: str) -> bool:
    return _is_pipeline(model) or is_hub_id(model) or model.lower().endswith(".safetensors")


# LocalAI's names of today and of old, for engines whose models llama.cpp now runs.
_LLAMA_ALIASES = """llama go-llama llama-stable llama-ggml llama-grpc bert-embeddings gpt4all
    gpt4all-j gpt4all-llama gpt4all-mpt falcon falcon-ggml gptj gpt2 gptneox dolly mpt replit
    starcoder bloomz rwkv autogptq"""
_TRANSFORMERS_ALIASES = """sentencetransformers huggingface-embeddings mamba rerankers
    langchain-huggingface"""
# The hardware, which old names have at their end, and the release channel.
_BUILD_WORD = re.compile(
    r"cpu|gpu|avx\d*|fallback|cuda\d*|cublas\d*|nvidia|l4t|amd|rocm\d*|hipblas|intel|sycl(_\d+)?"
    r"|f16|f32|vulkan|metal|darwin|arm64|amd64|x86(_64)?|1[123]|grpc|development"
)

BACKENDS = (
    BackendEntry(
        "llama-cpp",
        "backends.llama",
        ("llama_cpp",),
        None,
        _is_gguf,
        aliases=tuple(_LLAMA_ALIASES.split()),
        tries_any=True,
        # NumPy's idle BLAS threads would spin on the cores that llama.cpp computes on.
        environment=(("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"), ("OPENBLAS_NUM_THREADS", "1")),
        uses_gpu=True,
    ),
    BackendEntry(
        "transformers",
        "backends.transformers",
        ("torch", "transformers"),
        "transformers",
        _is_checkpoint,
        aliases=tuple(_TRANSFORMERS_ALIASES.split()),
        tries_any=True,
        uses_gpu=True,
    ),
    BackendEntry("whisper", "backends.whisper", ("pywhispercpp", "av"), "whisper", _is_whisper),
    BackendEntry("piper", "backends.piper", ("piper", "av"), "piper", _is_voice),
    BackendEntry(
        "diffusers",
        "backends.diffusers",
        ("torch", "diffusers"),
        "diffusers",
        _may_be_pipeline,
        aliases=("stablediffusion", "tinydream"),
        uses_gpu=True,
    ),
)


def external_backend(name: str, target: str, models_folder: Path) -> BackendEntry:
    """One that speaks LocalAI's protocol. `target` is HOST:PORT, or a program's absolute path."""
    return BackendEntry(
        name.lower(),
        "backends.localai",
        (),
        None,
        lambda _: False,
        tries_any=True,
        environment=(
            (TARGET_VARIABLE, target),
            (FOLDER_VARIABLE, str(models_folder.absolute())),
            (NAME_VARIABLE, name),
        ),
        single=os.sep not in target,
    )


def find_backend(name: str, external: Sequence[BackendEntry] = ()) -> BackendEntry | None:
    return backend_named(name, external) or backend_named(without_build(name), external)


def backend_named(name: str, external: Sequence[BackendEntry] = ()) -> BackendEntry | None:
    entries = (*external, *BACKENDS)
    return next((entry for entry in entries if name.lower() in (entry.name, *entry.aliases)), None)


def without_build(name: str) -> str:
    """LocalAI names each build of a backend, as in `cuda12-llama-cpp-development`."""
    words = name.lower().split("-")
    kept = [index for index, word in enumerate(words) if not _BUILD_WORD.fullmatch(word)]
    return "-".join(words[kept[0] : kept[-1] + 1]) if kept else name.lower()


def likeliest_first(model: str, external: Sequence[BackendEntry] = ()) -> list[BackendEntry]:
    entries = (*BACKENDS, *external)
    likely = [entry for entry in entries if entry.recognises(model)]
    return likely + [entry for entry in entries if entry.tries_any and entry not in likely]
