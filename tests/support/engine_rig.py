"""A llama.cpp engine in the test's own process, on a miniature."""

import asyncio
import random
import string
from itertools import count

import pytest

from backends.llama import native
from backends.llama.context import Context
from backends.llama.engine import LlamaEngine
from backends.llama.memory.sizing import choose_sizes
from backends.llama.model.header import read_header
from backends.llama.model.vocabulary import LlamaVocabulary
from backends.llama.model.weights import load_weights
from backends.llama.projector.library import Projector
from backends.llama.projector.planning import plan_projector
from backends.llama.projector.reader import ProjectorReader
from backends.llama.prompt_cache import file_versions, open_prompt_cache
from backends.protocol import worker_pb2 as pb
from backends.text.batching.boundaries import Boundaries
from backends.text.batching.costs import CPU_COST
from backends.text.batching.speculation import Speculator
from backends.text.generation import Generation
from backends.text.media.encoder import TileEncoder
from backends.text.media.prompt import find_tiles, tokenize_segments
from tests.support.workers import segments, with_media

EXACT = {"flash": False, "cache_type_k": "f32", "cache_type_v": "f32"}
OPENING = "<|im_start|>assistant\n<think>\n"

_seeds = count()


class Rig:
    """An engine in this process, whose books are checked after every step."""

    def __init__(self, path, **options):
        native.start()
        self.path = path
        request = pb.LoadRequest(model=str(path), threads=1, **{"attention": EXACT} | options)
        header = read_header(path)
        self.sizes = choose_sizes(request, header, free_ram=2**32)
        model = load_weights(path, self.sizes.placement, lambda: None)
        self.vocabulary = LlamaVocabulary(model, header)
        self.context = Context(model, request, self.sizes)
        speculator = Speculator(CPU_COST) if self.context.can_share else None
        versions = file_versions(request)
        self.disk = open_prompt_cache(
            request, header, self.sizes, self.context, versions, lambda: None
        )
        self.reader = self.encoder = None
        if request.projector.path:
            plan = plan_projector(request, header)
            self.projector = Projector(plan, model, header, lambda: None)
            self.reader = ProjectorReader(self.projector, plan)
            self.encoder = TileEncoder(plan.kept_bytes)
        self.engine = LlamaEngine(
            self.context,
            self.sizes,
            CPU_COST,
            speculator,
            None,
            Boundaries(self.vocabulary),
            self.disk,
            self.encoder,
        )

    def tokenize(self, prompt):
        """`prompt` is a text, or a list of texts and media."""
        if isinstance(prompt, str):
            return pb.TokenIds(ids=self.vocabulary.encode(prompt))
        request = segments(prompt)
        ids = tokenize_segments(request, self.vocabulary, self.reader, self.sizes.context_size)
        return with_media(ids, request)

    def add(self, prompt, length=12, **fields):
        ids = self.tokenize(prompt)
        asked = pb.GenerateRequest(token_ids=ids, max_tokens=length, top_logprobs=0, **fields)
        tiles = find_tiles(ids, self.reader)
        generation = Generation(asked, self.vocabulary, self.sizes.context_size, tiles=tiles)
        if self.disk:
            asyncio.run(self.disk.prepare(generation))
        self.engine.add(generation)
        return generation

    def step(self):
        self.engine.step()
        self.engine.check_integrity()

    def finish(self):
        while self.engine.has_work():
            self.step()
        if self.disk:
            asyncio.run(self.disk.flush())

    def run(self, prompt, length=12):
        generation = self.add(prompt, length)
        self.finish()
        return generation


def cold_comparison(path):
    """A check that a request got the reply that an empty cache gives."""
    cold = Rig(path, context_size=8192, batching={"checkpoint_bytes": 0, "parallel": 1})

    def check(generation):
        prompt = generation.tokens[: generation.num_prompt_tokens]
        cold.engine._cache.evict_idle()
        text = b"".join(cold.vocabulary.pieces[token] for token in prompt).decode()
        expected = cold.run(text, generation.num_reply_tokens)
        assert expected.num_cached_tokens == 0
        for token, reference in zip(generation.unsent, expected.unsent, strict=True):
            assert token.logprob == pytest.approx(reference.logprob, abs=5e-3)
            if token.id != reference.id:
                break  # the two were as likely as each other, and rounding chose

    return check


def words(length):
    return "".join(random.Random(next(_seeds)).choices(string.ascii_lowercase + " ", k=length))


def message(role, text):
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def reply_of(generation):
    return bytes(generation.tokens[generation.num_prompt_tokens :]).decode()
