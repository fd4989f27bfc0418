from os import environ
from pathlib import Path

from backends.localai.backend import LocalAIBackend
from backends.registry import FOLDER_VARIABLE, NAME_VARIABLE, TARGET_VARIABLE
from backends.skeleton.main import run_worker

run_worker(
    lambda: LocalAIBackend(
        environ[TARGET_VARIABLE], Path(environ[FOLDER_VARIABLE]), environ[NAME_VARIABLE]
    )
)
