"""The flags of `podium run` that say how it treats its clients, and how much it takes from one."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated

from orchestrator.api.settings import Access, HttpSettings, Limits, Proxy
from orchestrator.cli.flags.common import flag
from orchestrator.cli.flags.units import parse_positive_seconds, parse_seconds

DEEPEST_JSON = 190  # the parser gives up at 200

_duration = partial(flag, parser=parse_seconds, metavar="DURATION")
_timeout = partial(_duration, parser=parse_positive_seconds, rich_help_panel="Limits")
_limit = partial(flag, min=1, rich_help_panel="Limits")


@dataclass(frozen=True)
class HttpFlags:
    keep_alive: Annotated[
        float,
        _duration(
            "keep-alive",
            "Send a keep-alive to a stream that is silent for this long; 0 never does.",
        ),
    ] = HttpSettings.keep_alive_seconds
    drain_timeout: Annotated[
        float, _duration("drain-timeout", "How long requests may go on after a signal to stop.")
    ] = HttpSettings.drain_seconds
    send_timeout: Annotated[
        float, _timeout("send-timeout", "Drop a client that reads nothing for this long.")
    ] = HttpSettings.send_seconds
    disable_metrics_endpoint: Annotated[
        bool, flag("disable-metrics-endpoint", "Do not serve /metrics.")
    ] = False
    disable_web_ui: Annotated[
        bool, flag("disable-web-ui", "Do not serve the web page.", also="DISABLE_WEBUI")
    ] = False
    header_timeout: Annotated[
        float, _timeout("header-timeout", "How long a request's headers may take to arrive.")
    ] = HttpSettings.header_seconds
    body_timeout: Annotated[
        float,
        _timeout(
            "body-timeout", "How long a body may stall, or lag behind a rate of 500 bytes a second."
        ),
    ] = HttpSettings.body_seconds

    def settings(self, access: Access, proxy: Proxy, limits: Limits) -> HttpSettings:
        return HttpSettings(
            keep_alive_seconds=self.keep_alive,
            drain_seconds=self.drain_timeout,
            send_seconds=self.send_timeout,
            header_seconds=self.header_timeout,
            body_seconds=self.body_timeout,
            serve_metrics=not self.disable_metrics_endpoint,
            serve_page=not self.disable_web_ui,
            access=access,
            proxy=proxy,
            limits=limits,
        )


@dataclass(frozen=True)
class LimitFlags:
    upload_limit: Annotated[
        int | None,
        _limit(
            "upload-limit",
            f"The largest request body, in MB. By default {Limits.upload_limit}, not counting the "
            "pictures and sounds of a chat.",
        ),
    ] = None
    max_json_depth: Annotated[
        int, _limit("max-json-depth", "The deepest nesting in a JSON body.", max=DEEPEST_JSON)
    ] = Limits.max_json_depth
    max_json_values: Annotated[
        int, _limit("max-json-values", "The most array items and object members in a JSON body.")
    ] = Limits.max_json_values
    max_json_objects: Annotated[
        int, _limit("max-json-objects", "The most objects and arrays in a JSON body.")
    ] = Limits.max_json_objects
    max_messages: Annotated[
        int, _limit("max-messages", "The most messages in one chat request.")
    ] = Limits.max_messages
    max_choices: Annotated[
        int,
        _limit(
            "max-choices", "The most replies that one request may ask for: its prompts times `n`."
        ),
    ] = Limits.max_choices
    max_stops: Annotated[int, _limit("max-stops", "The most stop strings in one request.")] = (
        Limits.max_stops
    )
    header_limit: Annotated[
        int,
        _limit("header-limit", "The most that a request's address and headers may take, in KB."),
    ] = Limits.header_limit

    def limits(self, media_megabytes: int = 0) -> Limits:
        """An --upload-limit that is given holds for the whole body."""
        if self.upload_limit:
            return Limits(**asdict(self))
        defaults = {"upload_limit": Limits.upload_limit, "media_allowance": media_megabytes}
        return Limits(**asdict(self) | defaults)
