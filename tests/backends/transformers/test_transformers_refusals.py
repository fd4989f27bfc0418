"""What is no checkpoint is refused before torch is imported."""

import grpc
import psutil
import pytest

from backends.protocol import worker_pb2 as pb
from backends.transformers.checkpoint.location import check_location
from tests.support.workers import running_worker

MISSING, CANNOT_LOAD = grpc.StatusCode.NOT_FOUND, grpc.StatusCode.FAILED_PRECONDITION


@pytest.fixture(scope="module")
def worker():
    with running_worker("backends.transformers") as worker:
        yield worker


@pytest.mark.parametrize("call", ["Inspect", "Load"])
@pytest.mark.parametrize(
    ("model", "code", "cause"),
    [
        ("{folder}/weights", CANNOT_LOAD, "is a single file"),
        ("{folder}", CANNOT_LOAD, "has no config.json"),
        *[
            (name, MISSING, "does not exist")
            for name in ("x.gguf", "sub/x.bin", "sub/X.GGUF", "{folder}/gone", "../x", "a/b/c", "")
        ],
    ],
)
def test_what_is_no_checkpoint_is_refused_without_torch(worker, tmp_path, call, model, code, cause):
    (tmp_path / "weights").write_bytes(b"GGUF")
    with pytest.raises(grpc.RpcError) as refusal:
        getattr(worker.stub, call)(pb.LoadRequest(model=model.format(folder=tmp_path)))
    assert refusal.value.code() == code
    assert cause in refusal.value.details()
    assert "parameters.model" in refusal.value.details()
    if psutil.LINUX:
        libraries = psutil.Process(worker.process.pid).memory_maps()
        assert not any("libtorch" in library.path for library in libraries)


def test_a_hub_id_may_hold_dots():
    assert check_location("Qwen/Qwen2.5-0.5B") is None
