"""The warnings of a reply: what was ignored, guessed or cut on the way to it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import cast

from orchestrator.location import FileLocation


class NoticeCode(StrEnum):
    # The reply
    EMPTY_REPLY = "empty_reply"
    CONTEXT_FULL = "context_full"
    BACKEND_LIMIT = "backend_limit"
    CHARACTER_CUT = "character_cut"
    MARKER_DROPPED = "marker_dropped"
    SCHEMA_VIOLATED = "schema_violated"
    USAGE_UNKNOWN = "usage_unknown"
    WORKER_RESTARTED = "worker_restarted"
    PROMPT_CACHE_FAILED = "prompt_cache_failed"

    # The request
    FIELD_IGNORED = "field_ignored"
    TOOL_IGNORED = "tool_ignored"
    CONTENT_IGNORED = "content_ignored"
    GRAMMAR_NOT_ENFORCED = "grammar_not_enforced"
    MODEL_GUESSED = "model_guessed"
    SCHEMA_NOT_ENFORCED = "schema_not_enforced"
    NOT_STORED = "not_stored"
    INPUT_TRUNCATED = "input_truncated"

    # The prompt
    NO_TEMPLATE = "no_template"
    FOREIGN_MARKERS = "foreign_markers"
    MESSAGES_ADAPTED = "messages_adapted"
    TEMPLATE_FAILED = "template_failed"
    MESSAGE_LOST = "message_lost"
    PROMPT_CUT = "prompt_cut"
    MESSAGES_DROPPED = "messages_dropped"

    # Tool calls
    GENERIC_TOOLS = "generic_tools"
    MALFORMED_CALL = "malformed_call"
    CALL_REPAIRED = "call_repaired"
    CALL_CUT = "call_cut"
    CALLS_DROPPED = "calls_dropped"

    # The model's YAML
    UNKNOWN_KEY = "unknown_key"
    IGNORED_KEY = "ignored_key"
    EMPTY_VALUE = "empty_value"
    VALUE_ADJUSTED = "value_adjusted"
    NAME_FROM_FILE = "name_from_file"
    IGNORED_DOCUMENT = "ignored_document"
    BROKEN_EDIT = "broken_edit"
    OPTION_IGNORED = "option_ignored"
    CONTEXT_BEYOND_TRAINING = "context_beyond_training"
    BAD_REGEX = "bad_regex"
    REGEX_TIMEOUT = "regex_timeout"
    REGEX_TOO_LARGE = "regex_too_large"

    # Speech and images
    NO_SPEECH = "no_speech"
    VOICE_REPLACED = "voice_replaced"
    SIZE_CHANGED = "size_changed"
    NEGATIVE_PROMPT_IGNORED = "negative_prompt_ignored"


@dataclass(frozen=True, init=False)
class Notice:
    """One entry of a reply's `warnings`. Programs match on `code`; people read `message`."""

    code: NoticeCode
    message: str

    # Unannotated, so that they are no fields: clients do not get them, and equality ignores them.
    key = ""  # the dotted YAML key that had no effect or failed
    location = cast(FileLocation | None, None)

    def __init__(
        self, code: NoticeCode, message: str, *, key: str = "", location: FileLocation | None = None
    ) -> None:
        vars(self).update(code=code, message=message, key=key, location=location)
