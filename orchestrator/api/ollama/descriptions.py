"""A model as /api/tags, /api/ps and /api/show describe it."""

import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime

from backends.protocol import worker_pb2 as pb
from gallery.gguf_file import GgufFile
from orchestrator.api.http.bodies import Json
from orchestrator.config.catalog import Model
from orchestrator.config.settings import resolve_settings
from orchestrator.service.inventory import TEMPLATE_KEY, ModelDescription

# llama.cpp's names, in the order of their numbers. A dash stands for one that is out of use.
FILE_TYPES = """F32 F16 Q4_0 Q4_1 - - - Q8_0 Q5_0 Q5_1 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M
    Q5_K_S Q5_K_M Q6_K IQ2_XXS IQ2_XS Q2_K_S IQ3_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ3_M IQ2_S IQ2_M
    IQ4_XS IQ1_M BF16 - - - TQ1_0 TQ2_0 MXFP4_MOE NVFP4 Q1_0"""
TENSOR_TYPES = """F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS
    IQ2_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0
    - - - MXFP4 NVFP4 Q1_0"""
FILE_TYPE_NAMES, TENSOR_TYPE_NAMES = (
    {number: name for number, name in enumerate(names.split()) if name != "-"}
    for names in (FILE_TYPES, TENSOR_TYPES)
)
UNKNOWN = "unknown"
NO_TEMPLATE = "{{ .Prompt }}"
# Continue fills in the middle only for a model whose template names .Suffix.
SUFFIX = ".Suffix"
JINJA_SUFFIX_NOTE, GO_SUFFIX_NOTE = "{#- It takes a .Suffix. #}", "{{/* It takes a .Suffix. */}}"
NOT_OPTIONS = ("logit_bias", "suppress_tokens", "ignore_eos", "echo")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def tagged(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def entry_json(name: str, description: ModelDescription) -> Json:
    return {
        "name": tagged(name),
        "model": tagged(name),
        "modified_at": timestamp(description.files.modified_at),
        "size": description.files.size_bytes,
        "digest": description.digest,
        "details": _details(description),
        "capabilities": capabilities(description),
    }


def capabilities(description: ModelDescription) -> list[str]:
    facts = description.facts
    generates = pb.CAPABILITY_GENERATE in facts.capabilities
    present = {
        "completion": generates,
        "embedding": pb.CAPABILITY_EMBED in facts.capabilities,
        "tools": generates,
        "insert": generates
        and (facts.vocabulary.HasField("infill") or SUFFIX in description.template),
        "vision": pb.CAPABILITY_SEE in facts.capabilities,
        "audio": pb.CAPABILITY_HEAR in facts.capabilities,
        "thinking": generates and description.thinks,
    }
    return [name for name, is_present in present.items() if is_present]


def shown_json(
    name: str, description: ModelDescription, header: GgufFile | None, system: str, options: Json
) -> Json:
    """`header` may be the description's own, or one that was read with its arrays."""
    model, files = description.model, description.files
    pairs = _each_option(_options(model) | options)
    parameters = [f"{key:30} {json.dumps(value, ensure_ascii=False)}" for key, value in pairs]
    optional = {
        "parameters": "\n".join(parameters),
        "system": system or model.config.system_message,
        "license": model.config.license,
        "requires": model.config.requires,
        "messages": [{"role": one.role, "content": one.content} for one in model.config.messages],
        "projector_info": files.projector and files.projector.metadata,
    }
    return {
        "modelfile": "".join(f"{line}\n" for line in _modelfile_lines(name, model)),
        "template": _template(description),
        "details": _details(description),
        "model_info": _model_info(description, header),
        "tensors": [
            {"name": one.name, "type": TENSOR_TYPE_NAMES.get(one.type, UNKNOWN), "shape": one.shape}
            for one in (header.tensors if header else ())
        ],
        "capabilities": capabilities(description),
        "modified_at": timestamp(files.modified_at),
        **{key: value for key, value in optional.items() if value},
    }


def _details(description: ModelDescription) -> Json:
    files, facts = description.files, description.facts
    header = files.header or GgufFile({}, ())
    family = (
        files.labels.get("model_family") or header.architecture or facts.architecture or UNKNOWN
    )
    counted = _human_count(files.num_parameters) if files.header else UNKNOWN
    sizes = {key: header.hyperparameter(key) for key in ("context_length", "embedding_length")}
    return {
        "parent_model": "",
        "format": "gguf" if files.header else "",
        "family": family,
        "families": [family],
        "parameter_size": files.labels.get("model_type") or counted,
        "quantization_level": files.labels.get("file_type") or _quantization(header),
        **{key: size for key, size in sizes.items() if type(size) is int},
    }


def _quantization(header: GgufFile) -> str:
    if name := FILE_TYPE_NAMES.get(header.metadata.get("general.file_type", -1)):
        return name
    largest = max(header.tensors, key=lambda tensor: math.prod(tensor.shape), default=None)
    return TENSOR_TYPE_NAMES.get(largest.type, UNKNOWN) if largest else UNKNOWN


def _human_count(count: int) -> str:
    for unit, size, digits in (("B", 10**9, 1), ("M", 10**6, 2), ("K", 10**3, 0)):
        if count >= size:
            return f"{count / size:.{digits if count % size else 0}f}{unit}"
    return str(count)


def _model_info(description: ModelDescription, header: GgufFile | None) -> Json:
    facts = description.facts
    family = facts.architecture or UNKNOWN
    info: Json = {"general.architecture": family}
    if size := facts.trained_context_size or facts.context_size:
        info[f"{family}.context_length"] = size
    if header:
        info |= header.metadata | {"general.parameter_count": description.files.num_parameters}
    return {key: value for key, value in info.items() if key not in ("general.name", TEMPLATE_KEY)}


def _template(description: ModelDescription) -> str:
    template = description.template or NO_TEMPLATE
    if SUFFIX in template or not description.facts.vocabulary.HasField("infill"):
        return template
    return template + (JINJA_SUFFIX_NOTE if "{%" in template else GO_SUFFIX_NOTE)


def _options(model: Model) -> Json:
    """What the model's own settings give, under the names of `options`."""
    config = model.config
    options = {
        "num_predict" if name == "max_tokens" else name: setting.value
        for name, setting in resolve_settings(model, {}).items()
        if setting.source != "default" and name not in NOT_OPTIONS
    }
    context = {"num_ctx": config.context_size} if (config.context_size or 0) > 0 else {}
    return context | options | {"stop": list(config.stopwords)}


def _each_option(options: Json) -> Iterator[tuple[str, object]]:
    """Each stop word by itself, and a whole number with no fraction, as Go writes it."""
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            yield name, int(value) if isinstance(value, float) and value.is_integer() else value


def _modelfile_lines(name: str, model: Model) -> Iterator[str]:
    """FROM names the model, as the server's own paths are private. It brings all the rest too."""
    config = model.config
    yield f"FROM {tagged(name)}"
    texts = {
        "TEMPLATE": model.templates.ollama,
        "SYSTEM": config.system_message,
        "RENDERER": config.template.renderer,
        "PARSER": config.template.parser,
    }
    yield from (f"{word} {_quoted(text)}" for word, text in texts.items() if text)
    for key, value in _each_option(_options(model)):
        yield f"PARAMETER {key} {_quoted(str(value))}"
    yield from (f"MESSAGE {one.role} {_quoted(one.content)}" for one in config.messages)
    if config.license:
        yield f"LICENSE {_quoted(config.license)}"


def _quoted(text: str) -> str:
    """A Modelfile has no escapes."""
    is_bare = text and text == text.strip() and "\n" not in text and '"' not in text
    return text if is_bare else f'"""{text}"""'
