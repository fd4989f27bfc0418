"""A short request ends while long work of each kind goes on, and that stops with its client."""

import socket
from contextlib import contextmanager

import httpx
import pytest

from tests.support.models.tiny_bert import write_tiny_bert
from tests.support.server import COMPLETIONS
from tests.support.streams import add_endless, streaming
from tests.support.waiting import eventually
