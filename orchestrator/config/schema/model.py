"""The schema of a model's YAML. `docs/reference/yaml.md` is generated from these classes.

None means that the YAML leaves a value unset, so that the service can apply its default and
report where each value came from.
"""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue, ValidationInfo, field_validator

from gallery.yaml_reader import resolve
from orchestrator.config.schema.function import FunctionConfig
from orchestrator.config.schema.options import MAX_PARALLEL, OPTION_KEYS, keys_set_by
from orchestrator.config.schema.reasoning import ReasoningConfig
from orchestrator.config.schema.replicas import AS_RANGE, Addresses, ReplicasConfig
from orchestrator.config.schema.section import Section, key, sections_in
from orchestrator.config.schema.values import (
    AS_LIST,
    AS_MAP,
    INT32_MAX,
    BackendName,
    CacheType,
    Count,
    Factor,
    FolderPath,
    Overrides,
    PathOrUri,
    Probability,
    RopeScaling,
    Shares,
    StopWords,
    Switch,
    Texts,
    TokenId,
    TopK,
    UseCase,
    Word,
    YarnFactor,
    names_one_model,
    stays_in_folder,
    unset_at,
)

PARALLEL_OPTION = re.compile(r"(?:n_)?parallel:\s*(.*)", re.DOTALL)
POOLING_OPTION = re.compile(r"pooling(?:_type)?:\s*(\w+)")


class Parameters(Section):
    """The `parameters` mapping."""

    model: PathOrUri = key(
        "A file or folder inside the models folder, a Hugging Face id, or a URI to fetch.",
        "`name`",
        default="",
    )
    temperature: Annotated[float | None, Field(ge=0)] = key(
        "How random the reply is. 0 always takes the likeliest token.", "the GGUF's, or 0.9"
    )
    top_p: Probability = key(
        "Keeps the likeliest tokens up to this total probability.", "the GGUF's, or 0.95"
    )
    top_k: TopK | None = key(
        "Keeps this many of the likeliest tokens. 0 or -1 keeps all.", "the GGUF's, or 40"
    )
    min_p: Probability = key(
        "Drops tokens below this share of the top probability.", "the GGUF's, or 0"
    )
    typical_p: Annotated[Probability, unset_at(0)] = key(
        "Locally typical sampling. 1 turns it off.", "1"
    )
    max_tokens: Annotated[int | None, Field(ge=-1, le=INT32_MAX), unset_at(0, -1)] = key(
        "The longest reply, in tokens.", "until the context is full"
    )
    repeat_penalty: Factor = key("Above 1, makes recent tokens less likely.", "the GGUF's, or 1")
    repeat_last_n: Annotated[int | None, Field(ge=-1, le=INT32_MAX), unset_at(0)] = key(
        "How many recent tokens `repeat_penalty` looks at. -1 is the whole context.",
        "the GGUF's, or 64",
    )
    presence_penalty: float | None = key("Lowers the logit of a token that has appeared.", "0")
    frequency_penalty: float | None = key("Lowers a token's logit for each appearance.", "0")
    seed: Annotated[int | None, Field(ge=-1, le=2**63 - 1), unset_at(-1)] = key(
        "Makes sampling repeatable.", "random"
    )
    ignore_eos: bool | None = key("Keeps generating past the model's end tokens.", "false")
    echo: bool | None = key("Puts the templated prompt before the reply.", "false")
    logit_bias: Annotated[dict[TokenId, float], AS_MAP] = key(
        "Token id to a number that is added to its logit.", default={}
    )
    suppress_tokens: Annotated[tuple[TokenId, ...] | None, AS_LIST] = key(
        "Ids of tokens that are never drawn. `[]` allows those that the GGUF lists. Podium only.",
        "the GGUF's",
    )
    batch: Count = key("The most tokens evaluated in one step.", "512")
    rope_freq_base: Factor = key("RoPE base frequency.", "the model's")
    rope_freq_scale: Factor = key("RoPE frequency scale. 0.5 doubles the reach.", "the model's")
    pooling: Word | None = key(
        "How tokens become one embedding, such as `mean` or `last`.", "the model's"
    )
    language: str | None = key("The language of speech to transcribe, such as `de`.", "detected")
    translate: bool = key("Transcribes speech into English.", "false", default=False)
    negative_prompt: str | None = key("What a generated image should not show.")


class TemplateConfig(Section):
    """The `template` mapping, as written. `Model.templates` holds the text of named files."""

    chat: str | None = key("Go template around the joined messages, which are `.Input`.")
    chat_message: str | None = key("Go template for one message.")
    completion: str | None = key("Go template around a completion's prompt, which is `.Input`.")
    function: str | None = key("Go template that replaces `chat` when tools are active.")
    edit: str | None = key("Go template around an edit's `.Input` and `.Instruction`.")
    multimodal: str | None = key(
        "Go template for a message's `.Text`, `.Images` and `.Audio`, where Go templates are used.",
        "the media, then the text",
    )
    reply_prefix: str | None = key("Text put before the model's output.")
    join_chat_messages_by_character: str | None = key(
        'Text between messages in a Go template. `""` joins them with nothing.', "a newline"
    )
    use_tokenizer_template: bool = key(
        "Uses the model's own chat template even if there are Go templates.", "false", default=False
    )
    jinja: str | None = key(
        "Jinja text, or the name of a `.jinja` file in the models folder. "
        "Replaces the model's own chat template. Podium only."
    )
    ollama: str | None = key(
        "One of Ollama's Go templates, as a Modelfile's `TEMPLATE` has it. Podium only."
    )
    renderer: str | None = key(
        "The name of a prompt format that is built into Ollama. The model's own chat template "
        "stands in for it, and `ollama` is not used. Podium only."
    )
    parser: str | None = key(
        "The name of a reader of replies that is built into Ollama. With one, `ollama` is used "
        "even if the model's own template can do more. Podium only."
    )


class Tts(Section):
    """The `tts` mapping."""

    voice: str | None = key("The voice for requests that name none.", "the model's first")


class Diffusers(Section):
    """The `diffusers` mapping."""

    pipeline_type: str | None = key("The pipeline's class.", "the model's")
    scheduler_type: str | None = key("The scheduler, such as `euler_a`.", "the model's")
    cfg_scale: Factor = key("The older place for the top-level `cfg_scale`.")


class AutoGptq(Section):
    """The `autogptq` mapping."""

    model_base_name: FolderPath | None = key(
        "The name of a GPTQ folder's weights, without `.safetensors`.", "found in the folder"
    )
    device: str | None = key(
        "`cpu` stands for `gpu_layers: 0`, and `cuda:1` for `main_gpu: 1`.", "any GPU, or the CPU"
    )
    triton: bool | None = key("Chose AutoGPTQ's kernels. llama.cpp needs no such choice.")
    use_fast_tokenizer: bool | None = key("Chose between two tokenizers. llama.cpp has one.")


class DownloadFile(Section):
    """An item of `download_files`."""

    filename: FolderPath = key("Where the file goes, inside the models folder.", default=...)
    uri: str = key("Where it comes from.", default=...)
    sha256: Word | None = key("Its checksum.", "not checked")


class StoredMessage(Section):
    """An item of `messages`."""

    role: Word = key("`system`, `user` or `assistant`.", default=...)
    content: str = key("Its text.", default="")


class ModelConfig(Section):
    """One model's YAML."""

    name: str = Field(
        description="The id that requests use.", json_schema_extra={"unset": "the file's name"}
    )
    alias: str | None = key("The name of another model, which answers in this one's place.")
    backend: BackendName | None = key(
        "The backend that runs the model, such as `llama-cpp` or `transformers`.",
        "each is tried, the likeliest first",
    )
    description: str | None = key("What the model is, for people.")
    usage: str | None = key("How to use the model, for people.")
    license: str | None = key("The model's licence, for people. Podium only.")
    requires: str | None = key("The oldest Ollama that it was made for, for people. Podium only.")
    disabled: bool = key("Hides the model and refuses requests for it.", "false", default=False)
    pinned: bool = key(
        "Never unloads the model to make room, or for being idle.", "false", default=False
    )
    known_usecases: Annotated[tuple[UseCase, ...], AS_LIST] = key(
        "What the model is for, such as `chat`. It never blocks a request.", default=()
    )
    options: Texts = key(
        "LocalAI's `key:value` items. `parallel`, `pooling`, `cpu_moe`, `n_cpu_moe`, "
        "`override_tensor` and `cache_ram` set the keys of those names.",
        default=(),
    )

    context_size: Annotated[int | None, Field(ge=-1, le=INT32_MAX), unset_at(0)] = key(
        "The most tokens in one request, prompt and reply together. -1 is the trained size.",
        "the trained size, cut to what fits in memory",
    )
    cache_tokens: Count = key(
        "Size of the KV cache that requests share, in tokens. Podium only.", "grows on demand"
    )
    cache_ram: Annotated[int | None, Field(ge=-1, le=INT32_MAX)] = key(
        "MiB of main memory for checkpoints and saved conversations of hybrid, recurrent and "
        "sliding-window models. 0 turns them off, and -1 is no limit.",
        "a quarter of the spare memory, at most 8 GiB",
    )
    prompt_cache_path: str | None = key(
        "A folder inside the models folder that keeps evaluated prompts after an unload or a "
        "restart.",
        "`--prompt-cache`",
    )
    prompt_cache_all: bool = key(
        "The prompt cache on disk keeps the replies too.", "false", default=False
    )
    prompt_cache_ro: bool = key(
        "The prompt cache on disk is read, and never written.", "false", default=False
    )
    parallel: Annotated[int | None, Field(ge=0, le=MAX_PARALLEL), unset_at(0)] = key(
        "The most requests decoded together. llama.cpp is given at most 128. Podium only.", "16"
    )
    threads: Count = key("CPU threads.", "the physical performance cores that the process may use")
    f16: bool | None = key(
        "Whether `transformers` and `diffusers` compute in 16 bits on a GPU. `false` is 32 bits.",
        "16 bits on a GPU",
    )
    mmap: bool | None = key(
        "Maps the weights from disk instead of copying them.",
        "true, unless [huge pages](../internals/speed.md#huge-pages) pay",
    )
    mmlock: bool = key("Locks the weights in memory.", "false", default=False)
    gpu_layers: Annotated[int | None, Field(ge=-1, le=INT32_MAX)] = key(
        "How many layers run on the GPU. 0 keeps the model on the CPU, and -1 is all of them.",
        "as many as fit: experts go to the CPU first, then layers",
    )
    cpu_moe: bool | None = key("Keeps the experts of every layer on the CPU.", "false")
    n_cpu_moe: Count = key("Keeps the experts of this many layers, from the first, on the CPU.")
    override_tensor: Overrides = key(
        "`PATTERN=DEVICE` items, as in llama.cpp's `-ot`: a list, or one text with commas. A "
        "tensor goes to the device of the first regex found in its name, as with `exps=CPU`.",
        default=(),
    )
    main_gpu: Annotated[int | None, Field(ge=0, le=INT32_MAX)] = key(
        "The index of the main GPU.", "0"
    )
    tensor_split: Shares = key("Each GPU's share of the model, as `3,1` or a list.", default=())
    flash_attention: Switch | None = key("Flash attention. `true` and `false` work too.", "auto")
    cache_type_k: CacheType | None = key("How the KV cache stores keys.", "f16")
    cache_type_v: CacheType | None = key("How the KV cache stores values.", "f16")
    no_kv_offloading: bool = key("Keeps the KV cache off the GPU.", "false", default=False)

    worker: Addresses = key(
        "`HOST:PORT` of a `podium worker` that runs the model, or a list with one "
        "for each replica. Podium only.",
        default=(),
    )
    gpus: Annotated[float | None, Field(ge=0, le=64)] = key(
        "GPUs that each replica reserves on Ray. 0.5 shares one. Podium only.",
        "1, or one for each share of `tensor_split`",
    )

    cpu_kernels: bool | None = key(
        "Whether Podium's own CPU kernels replace llama.cpp's slower ones. Podium only.",
        "true, or as `--no-cpu-kernels` says",
    )
    speculative: bool = key(
        "Speculative decoding, which changes the speed and not the reply. Podium only.",
        "true",
        default=True,
    )
    draft_model: PathOrUri | None = key("A smaller GGUF with the same vocabulary, to draft with.")

    lora_adapter: FolderPath | None = key("A LoRA file inside the models folder.")
    lora_scale: Annotated[float | None, unset_at(0)] = key("The strength of `lora_adapter`.", "1")
    lora_adapters: Annotated[tuple[FolderPath, ...], AS_LIST] = key("More LoRA files.", default=())
    lora_scales: Annotated[tuple[float, ...], AS_LIST] = key(
        "One strength for each of `lora_adapters`.", "1 each", default=()
    )

    rope_scaling: RopeScaling | None = key("How RoPE stretches the context.", "the model's")
    yarn_ext_factor: YarnFactor = key("YaRN's extrapolation mix.", "the model's")
    yarn_attn_factor: YarnFactor = key(
        "YaRN's magnitude scale. Only with `yarn_ext_factor: 0`.", "the model's"
    )
    yarn_beta_fast: YarnFactor = key("YaRN's low correction dimension.", "the model's")
    yarn_beta_slow: YarnFactor = key("YaRN's high correction dimension.", "the model's")

    embeddings: bool = key("Loads the model to make embeddings.", "false", default=False)
    reranking: bool = key("Loads the model to rank documents.", "false", default=False)
    step: Count = key("Denoising steps for an image.", "the backend's")
    cfg_scale: Factor = key("How closely an image follows its prompt.", "the backend's")
    mmproj: PathOrUri | None = key(
        "The projector that lets the model see or hear: a GGUF in the models folder, or a URI.",
        "none, or that of a repository in `parameters.model`",
    )
    image_max_tokens: Count = key(
        "The most tokens that a picture takes. Fewer are faster and less sharp. Podium only.",
        "the projector's",
    )
    download_files: Annotated[tuple[DownloadFile, ...], AS_LIST] = key(
        "Files to fetch before the model loads, if they are missing.", default=()
    )

    type: str | None = key("The model class, for the `transformers` backend.")
    trust_remote_code: bool = key(
        "Lets `transformers` run Python code that comes with the model.", "false", default=False
    )

    mirostat: Annotated[int | None, Field(ge=0, le=2)] = key(
        "Mirostat sampling, version 1 or 2. 0 turns it off.", "the GGUF's, or 0"
    )
    mirostat_tau: Factor = key("Mirostat's target surprise.", "the GGUF's, or 5.0")
    mirostat_eta: Factor = key("Mirostat's learning rate.", "the GGUF's, or 0.1")

    roles: Annotated[dict[str, str], AS_MAP] = key(
        "Role name to the label that starts its messages, for Go templates.", default={}
    )
    system_prompt: str | None = key("`.SystemPrompt` in Go templates. It is not a message.")
    system_message: str | None = key(
        "The system message of each chat that does not start with one. Podium only."
    )
    messages: Annotated[tuple[StoredMessage, ...], AS_LIST] = key(
        "Messages that go before those of each chat, after `system_message`. Podium only.",
        default=(),
    )
    chat_template_kwargs: Annotated[dict[str, JsonValue], BeforeValidator(resolve)] = key(
        "Extra variables for the Jinja template, such as `enable_thinking: false`.", default={}
    )
    reasoning_effort: Word | None = key("For requests that give none, such as `none` or `high`.")
    grammar: str | None = key("GBNF for requests with no grammar, schema or tools of their own.")

    stopwords: StopWords = key("Texts that end the reply and are left out of it.", default=())
    cutstrings: Texts = key("Regexes whose matches are deleted from the reply.", default=())
    extract_regex: Texts = key(
        "Regexes whose first matches, joined, replace the reply if there are any.", default=()
    )
    trimspace: Texts = key(
        "Prefixes to remove from the reply. Each also strips whitespace at both ends.", default=()
    )
    trimsuffix: Texts = key(
        "Suffixes to remove from the reply. Each also strips whitespace at both ends.", default=()
    )

    parameters: Parameters = key("The model file and its sampling.", default={})
    template: TemplateConfig = key("How messages become a prompt.", default={})
    function: FunctionConfig = key("How tools are called under a Go template.", default={})
    reasoning: ReasoningConfig = key("How thinking is told from the answer.", default={})
    replicas: Annotated[ReplicasConfig, AS_RANGE] = key(
        "How many workers run the model. A number sets `min`. Podium only.",
        default={},
    )
    tts: Tts = key("Text to speech.", default={})
    diffusers: Diffusers = key("Image generation.", default={})
    autogptq: AutoGptq = key("A GPTQ checkpoint, which is imported to GGUF.", default={})

    @property
    def loras(self) -> list[tuple[str, float]]:
        """Every adapter's path inside the models folder, with its strength."""
        single = [(self.lora_adapter, self.lora_scale or 1.0)] if self.lora_adapter else []
        scales = self.lora_scales or [1.0] * len(self.lora_adapters)
        return single + list(zip(self.lora_adapters, scales, strict=True))

    # Each of these reads only keys that are declared above its own; those at fault are absent.

    @field_validator("options")
    @classmethod
    def _options_are_readable(cls, options: tuple[str, ...]) -> tuple[str, ...]:
        keys_set_by(options)
        return options

    @field_validator(*OPTION_KEYS, mode="before")
    @classmethod
    def _key_from_options(cls, value: Any, info: ValidationInfo) -> Any:
        if value not in (None, ()):
            return value
        return keys_set_by(info.data.get("options", ())).get(str(info.field_name), value)

    @field_validator("gpus")
    @classmethod
    def _whole_or_part_of_one(cls, gpus: float | None) -> float | None:
        if gpus and gpus > 1 and not gpus.is_integer():
            raise ValueError(f"should be a whole number or less than 1, not {gpus}")
        return gpus

    @field_validator("replicas")
    @classmethod
    def _one_at_each_address(cls, replicas: ReplicasConfig, info: ValidationInfo) -> ReplicasConfig:
        count = len(info.data.get("worker", ()))
        if count and not replicas.model_fields_set & {"min", "max"}:
            return replicas.model_copy(update={"min": count})
        if count and replicas.most > count:
            raise ValueError(f"should be at most {count}, as worker names no more addresses")
        return replicas

    @field_validator("lora_scales")
    @classmethod
    def _one_scale_each(cls, scales: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
        wanted = len(info.data.get("lora_adapters", scales))
        if scales and len(scales) != wanted:
            raise ValueError(
                f"should have one number for each of the {wanted} lora_adapters, not {len(scales)}"
            )
        return scales

    @field_validator("parameters")
    @classmethod
    def _pooling_from_options(cls, parameters: Parameters, info: ValidationInfo) -> Parameters:
        kinds = _values(POOLING_OPTION, info.data.get("options", ()))
        if kinds and parameters.pooling in (None, "backend"):
            return parameters.model_copy(update={"pooling": kinds[-1].lower()})
        return parameters

    @field_validator("parameters")
    @classmethod
    def _model_from_name(cls, parameters: Parameters, info: ValidationInfo) -> Parameters:
        if parameters.model:
            return parameters
        try:
            name = names_one_model(stays_in_folder(info.data.get("name", "")))
        except ValueError:
            raise ValueError("should set model, since the name leaves the models folder") from None
        return parameters.model_copy(update={"model": name})


SECTIONS = sections_in(ModelConfig)


def _values(pattern: re.Pattern[str], options: tuple[str, ...]) -> list[str]:
    return [found[1] for option in options if (found := pattern.fullmatch(option))]
