"""The flags of `podium run` about the pictures and sounds in a chat."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from gallery.transfer.trust import TrustPolicy
from orchestrator.cli.flags.common import flag
from orchestrator.cli.flags.units import parse_positive_seconds
from orchestrator.service.text.media_input.settings import MOST_MEGABYTES, MediaSettings

_flag = partial(flag, rich_help_panel="Pictures and sound")


@dataclass(frozen=True)
class MediaFlags:
    media_limit: Annotated[
        int,
        _flag(
            "media-limit",
            "The most that one request's pictures and sounds may take together, in MB.",
            min=1,
            max=MOST_MEGABYTES,
        ),
    ] = MediaSettings.max_megabytes
    max_media: Annotated[
        int, _flag("max-media", "The most pictures and sounds in one request.", min=1)
    ] = MediaSettings.max_count
    media_timeout: Annotated[
        float,
        _flag(
            "media-timeout",
            "How long fetching one request's pictures and sounds may take.",
            parser=parse_positive_seconds,
            metavar="DURATION",
        ),
    ] = MediaSettings.fetch_seconds
    disable_media_urls: Annotated[
        bool, _flag("disable-media-urls", "Fetch no picture or sound from an http(s) URL.")
    ] = False

    def settings(self, trust: TrustPolicy) -> MediaSettings:
        return MediaSettings(
            max_megabytes=self.media_limit,
            max_count=self.max_media,
            fetches=not self.disable_media_urls,
            fetch_seconds=self.media_timeout,
            trust=trust,
        )
