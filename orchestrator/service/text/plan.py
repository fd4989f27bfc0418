"""The generation plan: a request's sampling, seed, end tokens and output rules."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from backends.protocol import worker_pb2 as pb
from orchestrator.config.settings import Settings
from orchestrator.errors import InvalidRequest
from orchestrator.formats.harmony import Harmony
from orchestrator.formats.thinking import ReasoningStage
from orchestrator.notice import Notice, NoticeCode
from orchestrator.reply.edits import Edits
from orchestrator.reply.processor import OutputRules
from orchestrator.request import Request
from orchestrator.service.text.probing import ProbedTemplate
from orchestrator.service.text.profile import ModelProfile
from orchestrator.service.text.prompting import PreparedPrompt

# Each choice sends the worker a copy of its grammar and media, and of its prompt if that is text.
MOST_REPEATED_MB = 64
SAMPLING_FIELDS = pb.Sampling.DESCRIPTOR.fields


@dataclass(frozen=True)
class GenerationPlan:
    request: Request
    profile: ModelProfile
    settings: Settings
    prompts: list[PreparedPrompt]

    @property
    def notices(self) -> list[Notice]:
        """This request's own. The profile's hold for every request."""
        from_prompts = [notice for prompt in self.prompts for notice in prompt.rendered.notices]
        if self.settings["echo"].value and any(prompt.rendered.tools for prompt in self.prompts):
            from_prompts.append(
                Notice(NoticeCode.FIELD_IGNORED, "echo was ignored, as there are tools.")
            )
        if self.request.stop and self._form_is_promised:
            message = "stop was ignored, as it could cut the JSON or the call that was asked for."
            from_prompts.append(Notice(NoticeCode.FIELD_IGNORED, message))
        return [*self.request.notices, *from_prompts, *self._sampling_notices()]

    def _sampling_notices(self) -> Iterator[Notice]:
        facts = self.profile.facts
        recommended = facts.sampling_defaults
        for name, setting in self.settings.items():
            is_overridden = setting.source not in ("default", recommended.sources.get(name))
            if name in recommended.faults and not is_overridden:
                message = f"{recommended.faults[name]} Set {name} in the YAML to replace it."
                yield Notice(NoticeCode.OPTION_IGNORED, message)
        has_tokens = self.profile.can(pb.CAPABILITY_TOKENIZE)
        if self.settings["suppress_tokens"].value and not has_tokens:
            yield Notice(
                NoticeCode.FIELD_IGNORED,
                "suppress_tokens was ignored, as this backend takes no token ids.",
            )

    @property
    def _form_is_promised(self) -> bool:
        """The grammar then ends the reply, and a cut or an edit could only make it invalid."""
        demands = self.request.demands
        return demands.must_call or demands.json_schema is not None

    def generate_requests(self, prompt: PreparedPrompt) -> Iterator[pb.GenerateRequest]:
        """One for each choice. They differ only in their seeds."""
        first = self.generate_request(prompt, 0)
        num_choices = len(self.prompts) * self.request.choices_per_prompt
        media_bytes = sum(len(span.media.data) for span in prompt.media)
        num_bytes = first.ByteSize() - first.token_ids.ByteSize() + media_bytes
        repeated_mb = num_bytes * (num_choices - 1) // 2**20
        if repeated_mb > MOST_REPEATED_MB:
            raise InvalidRequest(
                f"The {num_choices} choices would repeat {repeated_mb} MB of grammar, text and "
                f"media, and the limit is {MOST_REPEATED_MB} MB. Ask for fewer at a time.",
                param="n",
            )
        for attempt in range(self.request.choices_per_prompt):
            request = pb.GenerateRequest()
            request.CopyFrom(first)
            request.sampling.seed = self._seed(attempt)
            yield request

    def _seed(self, attempt: int) -> int:
        seed: int | None = self.settings["seed"].value
        return secrets.randbits(63) if seed is None else (seed + attempt) % 2**64

    @cached_property
    def _sampling(self) -> pb.Sampling:
        values = {field.name: self.settings[field.name].value for field in SAMPLING_FIELDS}
        values |= {"seed": 0, "top_k": max(0, values["top_k"])}
        return pb.Sampling(**values)

    def generate_request(self, prompt: PreparedPrompt, attempt: int) -> pb.GenerateRequest:
        """`attempt` counts the choices of one prompt, which need different seeds."""
        request = pb.GenerateRequest(
            sampling=self._sampling,
            max_tokens=self.settings["max_tokens"].value,
            end_tokens=sorted(self._end_tokens(prompt)),
            heal_prefix=prompt.heal_prefix,
            constraint=prompt.grammar,
            top_logprobs=self.request.top_logprobs,
            infill_sampler=self.request.infill_sampler,
        )
        request.sampling.seed = self._seed(attempt)
        if self.profile.can(pb.CAPABILITY_TOKENIZE):
            ids = prompt.tokens[:-1] if prompt.heal_prefix else prompt.tokens
            request.token_ids.CopyFrom(pb.TokenIds(ids=ids, media=prompt.media))
            return request
        request.stop.extend(self.reply_rules(prompt).model_stops)
        request.media.extend(prompt.unplaced_media)
        if chat := prompt.rendered.prompt.chat:
            request.chat.CopyFrom(chat)
        else:
            request.text = prompt.rendered.text
        return request

    def reply_rules(self, prompt: PreparedPrompt) -> OutputRules:
        profile, rendered = self.profile, prompt.rendered
        # A prompt with tools in it shows how to call them, which must not pass for a call.
        echoed = rendered.text if self.settings["echo"].value and not rendered.tools else ""
        rules = OutputRules(
            end_tokens=self._end_tokens(prompt),
            hidden_tokens=self._hidden_tokens(prompt),
            model_stops=self._model_stops(prompt),
            request_stops=self.request.stop,
            skip_prefix=prompt.heal_prefix or self._tokenizer_space(prompt),
            heals=bool(prompt.heal_prefix),
            lead=echoed + (profile.model.config.template.reply_prefix or ""),
            edits=profile.edits,
            format=rendered.probed.format if rendered.probed else None,
            prompt=rendered.text,
            tool_calling=rendered.tool_calling,
            splits_reasoning=self._splits_reasoning(prompt),
            shows_reasoning=not profile.model.config.reasoning.strip_reasoning_only,
            line_limits=self.request.line_limits,
        )
        if self.request.raw:
            rules = replace(rules, lead=echoed, edits=Edits())
        if self._form_is_promised:
            return replace(rules, model_stops=(), request_stops=(), lead=echoed, edits=Edits())
        if rules.tool_calling.only_calls:
            # A stop word would cut the call short, so it waits for the text of an answer.
            stopwords = profile.model.config.stopwords
            return replace(rules, model_stops=(), request_stops=(*rules.request_stops, *stopwords))
        return rules

    def _splits_reasoning(self, prompt: PreparedPrompt) -> bool:
        """Harmony's headers, and thoughts before JSON or a call, would spoil the content."""
        if not self.profile.model.config.reasoning.disable or prompt.grammar:
            return True
        format = self._probed(prompt).format
        # The request may have turned thinking back on.
        is_thinking = format.opening(prompt.rendered.text).stage is ReasoningStage.THINKING
        return is_thinking or isinstance(format.reasoning, Harmony)

    def _end_tokens(self, prompt: PreparedPrompt) -> frozenset[int]:
        ends = self.profile.end_tokens(self._probed(prompt))
        if self._fills_in(prompt):
            return ends.union(self.profile.facts.vocabulary.infill.end_tokens)
        return ends

    def _fills_in(self, prompt: PreparedPrompt) -> bool:
        """Also if the client wrote the markers itself, as Continue does."""
        markers = self.profile.facts.vocabulary.infill
        is_marked = markers.HasField("prefix") and not prompt.rendered.probed
        return is_marked and markers.prefix in prompt.tokens and markers.suffix in prompt.tokens

    def _probed(self, prompt: PreparedPrompt) -> ProbedTemplate:
        """A completion's prompt may be a chat written out by hand, so it ends as a chat does."""
        return prompt.rendered.probed or self.profile.chat

    def _hidden_tokens(self, prompt: PreparedPrompt) -> frozenset[int]:
        read = ""
        if probed := prompt.rendered.probed:
            format = probed.format
            read = " ".join(format.markers if prompt.rendered.tools else format.reasoning.markers)
        controls = self.profile.control_tokens
        # GigaChat's tokens hold the line breaks that follow its markers.
        shown = {token for token, text in controls.items() if (text.rstrip() or text) in read}
        return frozenset(controls.keys() - shown)

    def _model_stops(self, prompt: PreparedPrompt) -> tuple[str, ...]:
        profile, probed = self.profile, self._probed(prompt)
        labels = probed.turn_end.labels if prompt.rendered.probed else ()
        learned = () if self.settings["ignore_eos"].value else profile.end_markers(probed) + labels
        return (*learned, *profile.model.config.stopwords, *self._early_stops)

    @cached_property
    def _early_stops(self) -> list[str]:
        """Control tokens are gone by the time the request's stops apply, so these go earlier."""
        controls = self.profile.control_tokens.values()
        return [stop for stop in self.request.stop if any(text in stop for text in controls)]

    def _tokenizer_space(self, prompt: PreparedPrompt) -> bytes:
        """SentencePiece opens a new text with a space. A continued text keeps that of its word."""
        if not (prompt.tokens and self.profile.facts.vocabulary.adds_leading_space):
            return b""
        after_marker = prompt.tokens[-1] in self.profile.control_tokens
        new_text = prompt.rendered.opens_turn or (after_marker and not self._fills_in(prompt))
        return b" " if new_text else b""
