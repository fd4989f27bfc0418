"""Checks that a model's templates parse, and finds the line where each is written."""

from contextlib import suppress
from dataclasses import asdict
from functools import partial

from orchestrator.config.catalog import Model
from orchestrator.location import FileLocation
from orchestrator.service.doctor.findings import Finding, error, place_of
from orchestrator.service.doctor.syntax import SyntaxFault, check_go, check_jinja
from orchestrator.service.sandbox import LimitExceeded, Sandbox


async def check_syntax(model: Model, sandbox: Sandbox) -> list[Finding]:
    findings = []
    for key, source in asdict(model.templates).items():
        if not source:
            continue
        check = check_jinja if key == "jinja" else partial(check_go, is_ollamas=key == "ollama")
        try:
            fault = await sandbox.call(model.name, check, source)
        except LimitExceeded as limit:
            fault = SyntaxFault(str(limit))
        if fault:
            place, cause = template_place(model, key, fault.line), fault.message.rstrip(".")
            which = "The template" if key == "implicit" else f"template.{key}"
            message = f"{which} cannot be used ({cause}). Correct it, or remove it."
            findings.append(error(model, "bad_template", place, message))
    return findings


def chat_template_place(model: Model, *, has_own: bool, of_message: bool = False) -> FileLocation:
    """Where to change how a chat is written. Go has one template for a message, one around all."""
    texts = model.templates
    if texts.jinja:
        return template_place(model, "jinja")
    if not (has_own and model.config.template.use_tokenizer_template):
        outer = ["chat", "implicit"]
        for key in ["chat_message", *outer] if of_message else [*outer, "chat_message"]:
            if getattr(texts, key):
                return template_place(model, key)
        if texts.ollama and not model.config.template.renderer:
            return template_place(model, "ollama")
    return place_of(model, "parameters", "model")


def template_place(model: Model, key: str, line: int | None = None) -> FileLocation:
    """`line` counts in the template's own text, which may be in the YAML or in a file."""
    if key == "implicit":
        return FileLocation(str(model.folder / f"{model.location}.tmpl"), line or 1)
    source, written = getattr(model.templates, key), getattr(model.config.template, key)
    if written != source:
        named = model.folder / written.strip()
        with_ending = named.with_name(named.name + (".jinja" if key == "jinja" else ".tmpl"))
        return FileLocation(str(with_ending if with_ending.is_file() else named), line or 1)
    place = place_of(model, "template", key)
    if line and place.line and model.file:
        # Only a block scalar keeps the template's lines as lines of the YAML.
        with suppress(OSError, IndexError):
            in_yaml = model.file.read_text("utf-8", "replace").split("\n")[place.line + line - 1]
            if in_yaml.strip() == source.split("\n")[line - 1].strip():
                return FileLocation(place.file, place.line + line)
    return place
