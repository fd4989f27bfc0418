"""How long to wait for a host that answers 429 or 503."""

import math
import time
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

import httpx

BUSY = (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.SERVICE_UNAVAILABLE)
MAX_RETRIES = 5
MAX_WAIT_SECONDS = 600  # for one request. The hub counts requests in windows of 5 minutes.
IMPATIENT_WAIT_SECONDS = 2
FIRST_BACKOFF_SECONDS = 0.5


@dataclass
class RetryBudget:
    seconds_left: float
    num_retries: int = 0

    def next_wait(self, response: httpx.Response) -> float | None:
        """In seconds. None if the response is final."""
        if response.status_code not in BUSY or self.num_retries == MAX_RETRIES:
            return None
        seconds = retry_after(response)
        if seconds is None:
            seconds = FIRST_BACKOFF_SECONDS * 2**self.num_retries
        if seconds > self.seconds_left:
            return None
        self.seconds_left -= seconds
        self.num_retries += 1
        return seconds


def retry_after(response: httpx.Response) -> float | None:
    """The header is a number of seconds, or a date by the host's clock, which may not be ours."""
    text = response.headers.get("Retry-After", "")
    try:
        seconds = float(text)
    except ValueError:
        if (then := _timestamp(text)) is None:
            return None
        return max(0, then - (_timestamp(response.headers.get("Date", "")) or time.time()))
    return seconds if 0 <= seconds < math.inf else None


def _timestamp(date: str) -> float | None:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(date)) else None
    except (ValueError, OverflowError):
        return None
