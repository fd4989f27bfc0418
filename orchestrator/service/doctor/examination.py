"""The order of an examination: the folder, then memory, then each model in turn."""

import asyncio
from collections.abc import Callable, Sequence

from backends.llama_build.advice import unused_gpu
from backends.machine import available_memory
from backends.protocol import worker_pb2 as pb
from backends.registry import BackendEntry
from orchestrator.config.catalog import Catalog, Model
from orchestrator.config.unused import without_keys
from orchestrator.errors import (
    BrokenConfig,
    ContextOverflow,
    LoadFailed,
    ModelDisabled,
    PodiumError,
    TemplateRefused,
)
from orchestrator.location import FileLocation
from orchestrator.service.doctor.answers import ask, check_answer
from orchestrator.service.doctor.findings import (
    Finding,
    ModelReport,
    Report,
    error,
    from_notice,
    place_of,
    place_of_first,
    without_place,
)
from orchestrator.service.doctor.folder import (
    attached_backend,
    check_catalog,
    check_config,
    check_loose_projectors,
    needs_download,
    needs_import,
)
from orchestrator.service.doctor.idle_keys import check_idle_keys
from orchestrator.service.doctor.memory import check_memory, needed_bytes
from orchestrator.service.doctor.prompts import PromptChecks
from orchestrator.service.doctor.templates import chat_template_place, check_syntax
from orchestrator.service.sandbox import Sandbox
from orchestrator.service.service import Service

_BLOCKING_CODES = frozenset(
    {"unknown_backend", "missing_file", "bad_template", "bad_grammar", LoadFailed.code}
)
_FIX_FIRST = "its answers, until its errors are fixed"


async def examine(
    catalog: Catalog,
    service: Service,
    names: Sequence[str] = (),
    *,
    external: Sequence[BackendEntry] = (),
    load: bool = True,
    unload: bool = True,
    on_load: Callable[[str], None] = lambda name: None,
) -> Report:
    """With no names, the whole folder."""
    # What the service's own workers hold is there for the model, as they would be evicted.
    workers = await service.workers()
    available = available_memory() + sum(worker.resident_bytes for worker in workers)
    held_on_gpus = sum(worker.gpu_bytes for worker in workers)
    examination = _Examination(service, external, available, held_on_gpus)
    try:
        models = await asyncio.to_thread(examination.choose, catalog, names)
        valid = [model for model in models if await examination.check_files(model)]
        valid = [model for model in valid if await examination.check_import(model, load=load)]
        for model, facts in zip(valid, await service.inspect(valid), strict=True):
            if isinstance(facts, PodiumError):
                examination.record_failure(model, facts)
                continue
            examination.check_keys(model, facts)
            if examination.check_fit(model, facts) and load and examination.may_load(model):
                on_load(model.name)
                await examination.check_loaded(model, facts)
                if unload:
                    await service.unload(model.name)
        await examination.check_gpu(whole_folder=not names)
    finally:
        await examination.sandbox.close()
    return examination.report()


class _Examination:
    def __init__(
        self, service: Service, external: Sequence[BackendEntry], available: int, held_on_gpus: int
    ) -> None:
        self._held_on_gpus = held_on_gpus
        self.sandbox = Sandbox()
        self._service = service
        self._external = external
        self._available = available
        self._reports: dict[str, ModelReport] = {}
        self._findings: list[Finding] = []

    def report(self) -> Report:
        findings = sorted(dict.fromkeys(self._findings), key=lambda f: (f.file, f.line or 0))
        return Report(self._available, list(self._reports.values()), findings)

    def choose(self, catalog: Catalog, names: Sequence[str]) -> list[Model]:
        catalog.refresh()
        names = [catalog.spelled(name) for name in names]
        problems, folder = list(check_catalog(catalog)), FileLocation(str(catalog.folder))
        self._findings += [found for found in problems if not names or found.model in names]
        self._findings += () if names else check_loose_projectors(catalog)
        models = {} if names else {model.name: model for model in catalog.models()}
        for name in names:
            try:
                model = catalog.get(name)
                models[model.name] = model
            except ModelDisabled:
                self._reports[name] = ModelReport(name, unchecked="anything, as it is disabled")
            except PodiumError as fault:
                place = fault.location or folder
                message = without_place(fault.message, place)
                self._findings.append(Finding(name, "error", fault.code, *place, message))
        if not (names or models or problems):
            message = "There are no models here. Name their folder with --models-path."
            self._findings.append(Finding(None, "error", "no_models", *folder, message))
        return list(models.values())

    async def check_files(self, model: Model) -> bool:
        """Whether a worker can be asked about it."""
        report = self._reports[model.name] = ModelReport(model.name)
        # Compiling a hostile regex takes seconds.
        findings = await asyncio.to_thread(check_config, model, self._external)
        findings += await check_syntax(model, self.sandbox)
        self._findings += findings
        # The adapter says which keys it passes on without touching the model's files.
        is_attached = attached_backend(model, self._external) is not None
        if blocking := _BLOCKING_CODES.intersection(finding.code for finding in findings):
            report.unchecked = _FIX_FIRST
            return is_attached and blocking == {"missing_file"}
        if model.config.alias:
            report.unchecked = f"its answers, which are those of {model.config.alias}"
        elif model.config.worker:
            report.unchecked = f"its files and answers, as it runs at {model.config.worker[0]}"
        elif await asyncio.to_thread(needs_download, model):
            report.unchecked = f"its answers, as {model.source} would have to be downloaded"
            return is_attached
        return not report.unchecked

    async def check_import(self, model: Model, *, load: bool) -> bool:
        """Imports a GPTQ folder as its first request would. Returns whether there is a GGUF."""
        if needs_import(model) and not load:
            cause = f"{model.source} would have to be imported"
            self._reports[model.name].unchecked = f"its memory and its answers, as {cause}"
        elif needs_import(model):
            try:
                await self._service.with_files(model, model.name)
            except PodiumError as fault:
                self.record_failure(model, fault)
        return not needs_import(model)

    def check_keys(self, model: Model, facts: pb.ModelFacts) -> None:
        """Only the facts show which keys a template leaves idle, or a backend acts on itself."""
        self._findings += check_idle_keys(model, facts)
        handled = set(model.notices) - set(without_keys(model.notices, facts.config_keys))
        withdrawn = {from_notice(model, notice, place_of(model)) for notice in handled}
        self._findings = [finding for finding in self._findings if finding not in withdrawn]

    async def check_gpu(self, *, whole_folder: bool) -> None:
        # Of the backends, only llama.cpp has CPU kernels to report.
        matters = whole_folder or any(report.cpu_kernels for report in self._reports.values())
        if matters and (advice := await asyncio.to_thread(unused_gpu)):
            self._findings.append(Finding(None, "warning", "unused_gpu", "llama.cpp", None, advice))

    def may_load(self, model: Model) -> bool:
        backend = attached_backend(model, self._external)
        if backend and backend.single:
            cause = f"loading it would replace the model that {backend.name} is serving"
            self._reports[model.name].unchecked = f"its answers, as {cause}"
        return not self._reports[model.name].unchecked

    def check_fit(self, model: Model, facts: pb.ModelFacts) -> bool:
        report = self._reports[model.name]
        report.memory_bytes = needed_bytes(facts.memory)
        report.context_size = facts.context_size or None
        report.context_reason = facts.context_reason or None
        report.placement = facts.memory.placement or None
        report.cpu_kernels = facts.cpu_kernels or None
        findings = check_memory(model, facts.memory, self._available, self._held_on_gpus)
        if fault := facts.projector_fault:
            findings = [*findings, error(model, "bad_projector", place_of(model, "mmproj"), fault)]
        if findings:
            self._findings += findings
            report.unchecked = _FIX_FIRST
        return not findings

    async def check_loaded(self, model: Model, facts: pb.ModelFacts) -> None:
        try:
            if cause := _why_not_ask(model, facts):
                await self._service.load(model.name)
                self._reports[model.name].unchecked = f"its answers, as {cause}"
                return
            if pb.CAPABILITY_TOKENIZE in facts.capabilities:
                checks = PromptChecks(model, facts, self._service, self.sandbox)
                self._findings += await checks.run()
            answer = await ask(model, self._service)
            self._findings += check_answer(model, facts, answer)
            self._reports[model.name].unchecked = answer.inconclusive
        except PodiumError as fault:
            self.record_failure(model, fault, has_own="default" in facts.chat_templates)

    def record_failure(self, model: Model, fault: PodiumError, *, has_own: bool = False) -> None:
        code, place = fault.code, place_of_first(model, fault.keys)
        if isinstance(fault, BrokenConfig | TemplateRefused):
            code, place = "bad_template", chat_template_place(model, has_own=has_own)
        elif isinstance(fault, ContextOverflow):
            place = place_of(model, "context_size")
        self._findings.append(error(model, code, place, fault.message))
        self._reports[model.name].unchecked = _FIX_FIRST


def _why_not_ask(model: Model, facts: pb.ModelFacts) -> str:
    if pb.CAPABILITY_GENERATE not in facts.capabilities:
        return "it is no chat model"
    # A backend that cannot be asked what it does claims everything, so only the YAML can tell.
    config = model.config
    has_template = model.templates.chat or config.template.use_tokenizer_template
    if pb.CAPABILITY_TOKENIZE in facts.capabilities or has_template:
        return ""
    return "" if "chat" in config.known_usecases else "its known_usecases do not include chat"
