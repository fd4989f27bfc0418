from operator import attrgetter

import pytest

from gallery.yaml_reader import load_yaml
from orchestrator.config.parse import parse_config
from orchestrator.config.schema.model import ModelConfig
from orchestrator.errors import BrokenConfig


def parse(text):
    document = load_yaml("name: m\n" + text, "m.yaml")
    return parse_config(document, (), document.data)


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("stopwords: [no, 1.10, '', =]", "stopwords", ("no", "1.10", "=")),
        ("stopwords: </s>", "stopwords", ("</s>",)),
        ("trimspace: ['']", "trimspace", ("",)),
        ("context_size: '4096'", "context_size", 4096),
        ("context_size: -1", "context_size", -1),
        ("context_size: 4096.0", "context_size", 4096),
        ("context_size: 1e3", "context_size", 1000),
        ("backend: llama.cpp", "backend", "llama-cpp"),
        ("gpu_layers: 0", "gpu_layers", 0),
        ("main_gpu: '1'", "main_gpu", 1),
        ("mmap: no", "mmap", False),
        ("backend: Llama-CPP", "backend", "llama-cpp"),
        ("flash_attention: true", "flash_attention", "on"),
        ("flash_attention: Off", "flash_attention", "off"),
        ("cache_type_k: Q8_0", "cache_type_k", "q8_0"),
        ("tensor_split: 3, 1", "tensor_split", (3.0, 1.0)),
        ("tensor_split: [0.5, 0.5]", "tensor_split", (0.5, 0.5)),
        ("options: [parallel:4]", "parallel", 4),
        ("options: [parallel:4]\nparallel: 2", "parallel", 2),
        ("known_usecases: [FLAG_CHAT, Completion]", "known_usecases", ("chat", "completion")),
        ("lora_adapter: a\nlora_scale: .5\nlora_adapters: b", "loras", [("a", 0.5), ("b", 1.0)]),
        ("lora_adapters: [a, b]\nlora_scales: [0, 2]", "loras", [("a", 0.0), ("b", 2.0)]),
        ("chat_template_kwargs: {a: no, b: '2'}", "chat_template_kwargs", {"a": False, "b": "2"}),
        ("parameters: {min_p: 1e-5}", "parameters.min_p", 1e-5),
        ("parameters: {temperature: 0}", "parameters.temperature", 0),
        ("parameters: {seed: 0}", "parameters.seed", 0),
        ("parameters: {top_k: -1}", "parameters.top_k", 0),
        ("parameters: {logit_bias: {15: -100}}", "parameters.logit_bias", {15: -100.0}),
        ("parameters: {model: ''}", "parameters.model", "m"),
        ("parameters: {model: sub/a..b.gguf}", "parameters.model", "sub/a..b.gguf"),
        (
            "template: {join_chat_messages_by_character: ''}",
            "template.join_chat_messages_by_character",
            "",
        ),
    ],
)
def test_the_key_decides_what_a_value_means(text, key, value):
    config, notices = parse(text)
    assert attrgetter(key)(config) == value
    assert notices == []


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("parameters: {top_k: 0.95}", "parameters.top_k", 0),
        ("parameters: {max_tokens: '20.5'}", "parameters.max_tokens", 20),
        ("parameters: {seed: .5}", "parameters.seed", 0),
        ("parameters: {suppress_tokens: [1, 2.5]}", "parameters.suppress_tokens", (1, 2)),
        ("context_size: 2048.9", "context_size", 2048),
        ("gpu_layers: -1.5", "gpu_layers", -1),
        ("threads: 5e-1", "threads", None),
        ("mirostat: 1.5", "mirostat", 1),
        ("options: [use_jinja:true, 'n_parallel: 2.5']", "parallel", 2),
        ("replicas: {max: 0.5}", "replicas.max", 1),
    ],
)
def test_a_fraction_is_cut_at_the_point_with_a_warning(text, key, value):
    config, (notice,) = parse(text)
    assert attrgetter(key)(config) == value
    assert notice.code == "value_adjusted"
    assert notice.message.startswith(f"m.yaml:2: {key} should be a whole number, so ")


def test_localai_zero_values_are_unset():
    config, _ = parse(
        "backend: ''\ncontext_size: 0\nthreads: 0\nmain_gpu: ''\ntensor_split: ''\nlora_scale: 0\n"
        "rope_scaling: ''\nyarn_ext_factor: 0\nn_cpu_moe: 0\nstopwords:\nroles: {}\ntemplate:\n"
        "parameters: {max_tokens: 0, repeat_penalty: 0, repeat_last_n: 0, seed: -1, batch: 0,\n"
        "  typical_p: 0, rope_freq_base: 0, rope_freq_scale: 0.0, top_p: null}"
    )
    assert config == ModelConfig(name="m")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parameters:\n  temperature: -1", "3: parameters.temperature should be greater than or"),
        ("parameters:\n  temperature: nan", "3: parameters.temperature should be a finite number"),
        (
            "parameters:\n  top_p: 0,9",
            "3: parameters.top_p should be a number such as 0.5, not '0,9'",
        ),
        ("parameters:\n  top_p: 95", "3: parameters.top_p should be less than or equal to 1"),
        (
            "parameters:\n  model: /etc/x",
            "3: parameters.model should stay inside the models folder",
        ),
        ("parameters: x.gguf", "2: parameters should be a mapping"),
        ("lora_adapters:\n- a\n- b/../../c", "4: lora_adapters should stay inside"),
        ("lora_adapters: [a]\nlora_scales: [1, 2]", "3: lora_scales should have one number for"),
        ("context_size: 4,5", "2: context_size should be a whole number, not '4,5'"),
        ("context_size: 1e999", "2: context_size should be a whole number"),
        ("context_size: .", "2: context_size should be a whole number"),
        ("context_size: 99999999999", "2: context_size should be less than"),
        ("mmap: maybe\nthreads: many", "2: mmap should be true or false"),
        ("backend: ../x", "2: backend should hold only letters"),
        ("rope_scaling: ntk", "2: rope_scaling should be 'none', 'linear' or 'yarn', not 'ntk'"),
        ("options: [n_parallel:999]", "2: options should set parallel to a number up to 256"),
        ("options: [cpu_moe:maybe]", "2: options should set cpu_moe to true or false, not 'maybe'"),
        ("options: [n_cpu_moe:-1]", "2: options should set n_cpu_moe to a number of layers"),
        ("options: [cache_ram:8GB]", "2: options should set cache_ram to a number of MiB"),
        ("options: [override_tensor:exps]", "2: options should give each override as PATTERN="),
        ("override_tensor: a=CPU,exps,b=CPU", "2: override_tensor should give each override as"),
        ("override_tensor: =CPU", "2: override_tensor should give each override as PATTERN="),
        ("override_tensor: exps=", "2: override_tensor should give each override as PATTERN="),
        ("override_tensor: blk.(1=CPU", "2: override_tensor should have a regular expression"),
        ("cache_ram: -2", "2: cache_ram should be greater than or equal to -1"),
        ("options: [parallel:many]", "2: options should set parallel to a number"),
        ("stopwords:\n- a\n- User:", "4: stopwords should be text (quote it"),
        ("chat_template_kwargs:\n  a: .nan", "3: chat_template_kwargs.a should be a finite"),
    ],
)
def test_a_bad_value_is_refused_at_its_line(text, message):
    with pytest.raises(BrokenConfig) as caught:
        parse(text)
    assert caught.value.message.startswith(f"m.yaml:{message}")


@pytest.mark.parametrize(
    ("text", "code", "line", "words"),
    [
        ("stop_words: [x]", "unknown_key", 2, "'stopwords' at the top level"),
        ("stop: [x]", "unknown_key", 2, "'stopwords' at the top level"),
        ("Temperature: 1", "unknown_key", 2, "'temperature' under 'parameters'"),
        ("parameters.top_k: 1", "unknown_key", 2, "'top_k' under 'parameters'"),
        ("parameters:\n  context_size: 1", "unknown_key", 3, "'context_size' at the top level"),
        ("colour: blue", "unknown_key", 2, "docs/reference/yaml.md"),
        ("projector: eyes.gguf", "unknown_key", 2, "'mmproj' at the top level"),
        ("function:\n  grammar: {disabled: true}", "unknown_key", 3, "'disable' under 'function.g"),
        (
            "download_files:\n- {filename: a, uri: b}\n- {filename: a, uri: b, sha: c}",
            "unknown_key",
            4,
            "'download_files.sha'",
        ),
        ("tts:\n  audio_path: x", "ignored_key", 3, "'tts.audio_path'"),
        ("alias: other\nthreads: 2", "ignored_key", 3, "YAML of 'other'"),
        ("options:\n- use_jinja:true\n- spec_type:draft", "ignored_key", 4, "'spec_type:draft'"),
        ("stopwords:\n- ###", "empty_value", 3, "Quote it"),
        ("roles:\n  user: ### User", "empty_value", 3, "Quote it"),
        ("---\nname: other", "ignored_document", 2, "write a list"),
    ],
)
def test_what_has_no_effect_is_a_notice(text, code, line, words):
    config, [notice] = parse(text)
    kept = {"alias", "download_files", "options", "threads"}
    assert config.model_dump(exclude=kept) == ModelConfig(name="m").model_dump(exclude=kept)
    assert notice.code == code
    assert notice.message.startswith(f"m.yaml:{line}: ")
    assert words in notice.message


def test_a_trigger_after_the_first_is_a_notice():
    _, [notice] = parse("function:\n  grammar:\n    triggers:\n    - word: a\n    - word: b")
    assert notice.code == "ignored_key"
    assert notice.message.startswith("m.yaml:6: Only the first trigger")


def test_a_flood_of_unknown_keys_is_cut_short_and_says_so():
    _, notices = parse("".join(f"key{n}: x\n" for n in range(5000)))
    assert len(notices) == 101
    assert notices[-1].message.startswith("m.yaml:102: More keys")


@pytest.mark.parametrize(
    ("text", "least", "most"),
    [
        ("replicas: 3", 3, 3),
        ("replicas: '2'", 2, 2),
        ("replicas: {max: 4}", 1, 4),
        ("replicas: {min: 0}", 0, 1),
        ("worker: ['a:1', 'A:1', '[::1]:2']", 2, 2),
    ],
)
def test_replicas_are_a_count_a_range_or_one_for_each_address(text, least, most):
    config, notices = parse(text)
    assert (config.replicas.min, config.replicas.most, list(notices)) == (least, most, [])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("replicas: 0", "from 1 to 1000"),
        ("replicas: {min: 3, max: 2}", "at least its min of 3"),
        ("worker: http://box", "HOST:PORT"),
        ("replicas: 2\nworker: a:1", "at most 1"),
        ("gpus: 1.5", "whole number"),
    ],
)
def test_a_wrong_place_or_count_is_refused_with_its_line(text, says):
    with pytest.raises(BrokenConfig, match=f"m.yaml:2: .*{says}"):
        parse(text)
