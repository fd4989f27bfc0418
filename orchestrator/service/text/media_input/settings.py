"""How much media one request may bring, and from where. The flags have their defaults from here."""

from dataclasses import dataclass

from gallery.transfer.trust import PUBLIC, TrustPolicy

MOST_MEGABYTES = 200  # they reach the worker in one gRPC message


@dataclass(frozen=True)
class MediaSettings:
    max_megabytes: int = 48  # of all its files together
    max_count: int = 100
    fetches: bool = True
    fetch_seconds: float = 30  # for all its URLs together
    trust: TrustPolicy = PUBLIC

    @property
    def base64_megabytes(self) -> int:
        """What the most that is allowed takes in a body, with line breaks."""
        return self.max_megabytes * 7 // 5 + 1
