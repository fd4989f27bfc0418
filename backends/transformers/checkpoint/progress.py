"""The libraries tell their progress only to progress bars."""

import io
from collections.abc import Callable
from typing import Any

from huggingface_hub.utils.tqdm import tqdm


def reporting_bar(on_progress: Callable[[], None]) -> type:
    """A tqdm class that calls `on_progress` where it would draw."""

    class ReportingBar(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            kwargs |= {"disable": False, "file": io.StringIO()}
            super().__init__(*args, **kwargs)  # type: ignore[no-untyped-call]

        def display(self, *args: Any, **kwargs: Any) -> None:
            on_progress()

    return ReportingBar
