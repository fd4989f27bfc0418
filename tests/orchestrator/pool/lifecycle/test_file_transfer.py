"""Both ends of Fetch, over real gRPC in one process."""

import asyncio
import errno
import os
import random
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest

from backends.protocol import worker_pb2 as pb
from backends.protocol.worker_pb2_grpc import add_WorkerServicer_to_server
from backends.skeleton.fetching import fetcher
from backends.skeleton.servicer import Servicer
from orchestrator.errors import LoadFailed, PodiumError
from orchestrator.pool.lifecycle.file_transfer import FileTransfer
from orchestrator.pool.replica import Replica, WorkerSpec
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.endpoint import Endpoint
from orchestrator.pool.worker.offered_files import OfferedFiles
from orchestrator.pool.worker.remote import RemoteProcess
from tests.support.fake_pool import model

WEIGHTS = random.Random(0).randbytes(600_000)
PARTS = [f"big/m-0000{number}-of-00002.gguf" for number in (1, 2)]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".fetched" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


class Machines:
    """`read_bytes` is what the controller read in the last transfer, to send or to hash."""

    def __init__(self, root, monkeypatch):
        self.here, self.box = root / "here", root / "box"
        self.here.mkdir()
        self.box.mkdir()
        self.read_bytes = self.sent_bytes = 0
        self.on_the_way = lambda supply: None
        self.has_call = True
        read, send = OfferedFiles.read, Worker._write

        def counting(files, wanted):
            self.read_bytes += wanted.size
            return read(files, wanted)

        async def sending(worker, call, supply):
            self.on_the_way(supply)
            self.sent_bytes += len(supply.data)
            await send(worker, call, supply)

        monkeypatch.setattr(OfferedFiles, "read", counting)
        monkeypatch.setattr(Worker, "_write", sending)
        monkeypatch.setattr(os, "fsync", lambda _: None)

    def fetch(self, path, num_workers=1, **fields):
        """The request as the worker would then get it."""

        async def together():
            return await asyncio.gather(*(self._fetch(request) for _ in range(num_workers)))

        self.read_bytes = self.sent_bytes = 0
        request = pb.LoadRequest(model=str(path), **fields)
        assert all(asyncio.run(together()))
        return request

    def cut_off(self, path):
        """Returns the partial file."""

        def cut(_):
            if self.sent_bytes > len(WEIGHTS) // 2:
                raise LoadFailed("Cut.")

        self.on_the_way = cut
        with pytest.raises(LoadFailed, match="Cut"):
            self.fetch(path)
        self.on_the_way = lambda supply: None
        (partial,) = self.box.rglob("*.partial")
        return partial

    async def _fetch(self, request):
        server = grpc.aio.server()
        port = server.add_insecure_port("127.0.0.1:0")
        if self.has_call:
            add_WorkerServicer_to_server(Servicer(None, "", None, self.box), server)
        await server.start()
        process = RemoteProcess("box", 1)
        worker = Worker("", process, Endpoint(f"127.0.0.1:{port}", "token"))
        spec = WorkerSpec("m", None, b"", ())
        replica = Replica(spec, replace(model("m"), folder=self.here), pinned=False)
        try:
            return await FileTransfer(replica, stall_seconds=30).run(worker, request)
        finally:
            process.note_end("")
            await worker._closing
            await server.stop(None)


@pytest.fixture
def machines(tmp_path, monkeypatch):
    return Machines(tmp_path, monkeypatch)


def test_every_file_of_the_load_is_fetched_and_no_other(machines):
    names = [*PARTS, "mmproj.gguf", "draft.gguf", "é.onnx", "é.onnx.json", "lora/a/b.bin"]
    wanted = {name: name.encode() for name in names} | {"lora/empty": b""}
    write(machines.here, wanted | {"m.yaml": b"", "big/other.gguf": b"", "lora/.git/x": b""})
    (machines.here / "lora/up").symlink_to("..")
    (machines.here / "lora/a/loop").symlink_to("..")

    machines.fetch(
        PARTS[0],
        projector=pb.Projector(path="mmproj.gguf"),
        drafting=pb.Drafting(model="draft.gguf"),
        adapters=[pb.Adapter(path=path) for path in ("é.onnx", "lora", "lora/a", ".", "..")],
    )

    assert files_in(machines.box) == wanted
    assert machines.read_bytes == sum(map(len, wanted.values()))


def test_a_link_is_sent_as_its_content(machines, tmp_path):
    write(tmp_path, {"blobs/sha256-1": WEIGHTS})
    (machines.here / "m.gguf").symlink_to(tmp_path / "blobs/sha256-1")

    machines.fetch("m.gguf")

    assert files_in(machines.box) == {"m.gguf": WEIGHTS}
    assert not (machines.box / "m.gguf").is_symlink()


def test_a_path_that_leads_outside_is_the_boxs_own_or_is_kept_inside(machines, tmp_path):
    write(tmp_path, {"disk/there.gguf": b"own", "here/sub/m.gguf": b"1", "deep/up.gguf": b"2"})
    (machines.box / "sub").symlink_to(tmp_path / "disk")
    machines.here = machines.here.rename(tmp_path / "deep/here")

    assert machines.fetch(there := tmp_path / "disk/there.gguf").model == str(there)
    moved = [machines.fetch(path).model for path in ("sub/m.gguf", "../up.gguf")]

    assert files_in(machines.box) == dict(zip(moved, [b"1", b"2"], strict=True))
    assert files_in(tmp_path / "disk") == {"there.gguf": b"own"}
    assert not (tmp_path / "up.gguf").exists()


@pytest.mark.parametrize("name", ["../out.gguf", "{outside}/out.gguf", "m/link/out.gguf"])
def test_no_offer_makes_the_worker_write_outside(machines, tmp_path, name):
    write(machines.here, {"m/file": b"1"})
    (machines.box / "m").mkdir()
    (machines.box / "m/link").symlink_to(tmp_path)

    def rename(supply):
        for path in supply.offer.paths:
            path.files[0].name = name.format(outside=tmp_path)

    machines.on_the_way = rename
    with pytest.raises(PodiumError, match=r"no name in a models folder|leads out of"):
        machines.fetch("m")

    assert sorted(path.name for path in tmp_path.iterdir()) == ["box", "here"]


@pytest.mark.parametrize("wanted", [{"id": 1}, {"offset": 1, "size": 3}, {"size": 2**30}])
def test_no_demand_reaches_beyond_the_offer(tmp_path, wanted):
    write(tmp_path, {"m.gguf": b"abc", "other.gguf": b"abc"})
    files = OfferedFiles(tmp_path, ["m.gguf"])

    for step in (files.read, files.hash_step):
        with pytest.raises(LoadFailed, match="The worker asked for"):
            step(pb.FileRange(**wanted))


def test_a_copy_follows_the_controllers_file_and_is_hashed_only_after_a_change(machines):
    write(machines.here, {"m.gguf": WEIGHTS})
    machines.fetch("m.gguf")

    def cost():
        machines.fetch("m.gguf")
        return machines.read_bytes, machines.sent_bytes

    assert cost() == (0, 0)
    os.utime(machines.here / "m.gguf", (1, 1))
    assert [cost(), cost()] == [(len(WEIGHTS), 0), (0, 0)]

    os.utime(machines.box / "m.gguf", (1, 1))
    write(machines.here, {"m.gguf": WEIGHTS[::-1]})
    machines.fetch("m.gguf")
    assert files_in(machines.box) == {"m.gguf": WEIGHTS[::-1]}


def test_a_copy_that_was_cut_short_is_completed(machines):
    write(machines.here, {"m.gguf": b"abcde"})
    machines.fetch("m.gguf")
    os.truncate(machines.box / "m.gguf", 2)

    machines.fetch("m.gguf")

    assert (files_in(machines.box), machines.sent_bytes) == ({"m.gguf": b"abcde"}, 3)


def test_a_file_that_the_controllers_folder_has_lost_goes_too(machines):
    write(machines.here, {"m/config.json": b"{}", "m/model.safetensors": b"old"})
    machines.fetch("m")
    write(machines.box, {"m/notes.txt": b"mine"})
    (machines.here / "m/model.safetensors").unlink()

    machines.fetch("m")

    assert files_in(machines.box) == {"m/config.json": b"{}", "m/notes.txt": b"mine"}


@pytest.mark.parametrize("was_fetched", [False, True])
def test_the_boxs_own_file_is_never_overwritten(machines, caplog, was_fetched):
    write(machines.here, {"m.gguf": b"old"})
    if was_fetched:
        machines.fetch("m.gguf")
    write(machines.box, {"m.gguf": b"own"})
    os.utime(machines.box / "m.gguf", (1, 1))
    write(machines.here, {"m.gguf": b"newer"})

    for _ in range(2):
        machines.fetch("m.gguf")

    assert files_in(machines.box) == {"m.gguf": b"own"}
    assert "m.gguf is not the controller's file" in caplog.text


def test_parts_of_two_models_are_never_mixed(machines):
    parts = dict(zip(PARTS, [b"one", b"two"], strict=True))
    write(machines.here, parts)
    write(machines.box, {PARTS[0]: b"uno"})
    machines.fetch(PARTS[0])
    assert files_in(machines.box) == {PARTS[0]: b"uno"}

    write(machines.box, {PARTS[0]: b"one"})
    machines.fetch(PARTS[0])
    assert (files_in(machines.box), machines.sent_bytes) == (parts, 3)

    write(machines.here, dict.fromkeys(PARTS, b"newer"))
    with pytest.raises(PodiumError, match=r"has replaced m-00002.*Move it away"):
        machines.fetch(PARTS[0])


@pytest.mark.parametrize("partial_is", ["sound", "damaged", "too long", "of the old file"])
def test_a_transfer_resumes_from_a_partial_file_that_it_can_trust(machines, partial_is):
    write(machines.here, {"m.gguf": (weights := WEIGHTS)})
    partial = machines.cut_off("m.gguf")
    held = partial.read_bytes()
    assert held
    assert files_in(machines.box) == {}
    if partial_is == "of the old file":
        write(machines.here, {"m.gguf": (weights := WEIGHTS[::-1])})
    elif partial_is != "sound":
        partial.write_bytes(held[::-1] if partial_is == "damaged" else WEIGHTS + b"!")

    machines.fetch("m.gguf")

    assert machines.sent_bytes == len(weights) - (len(held) if partial_is == "sound" else 0)
    assert (files_in(machines.box), partial.exists()) == ({"m.gguf": weights}, False)


def test_a_file_that_is_damaged_on_its_way_gets_no_name(machines):
    def damage(supply):
        if supply.data:
            supply.data = supply.data[::-1]

    write(machines.here, {"m.gguf": b"abc"})
    machines.on_the_way = damage
    with pytest.raises(PodiumError, match="SHA-256 does not match"):
        machines.fetch("m.gguf")

    assert (files_in(machines.box), list(machines.box.rglob("*.partial"))) == ({}, [])


def test_a_file_that_changes_meanwhile_gets_no_name(machines):
    write(machines.here, {"m.gguf": WEIGHTS})
    machines.on_the_way = lambda supply: supply.data and os.utime(machines.here / "m.gguf", (1, 1))

    with pytest.raises(LoadFailed, match="changed while"):
        machines.fetch("m.gguf")

    assert files_in(machines.box) == {}


def test_workers_that_share_a_folder_fetch_a_file_once(machines):
    write(machines.here, {"m.gguf": WEIGHTS})

    machines.fetch("m.gguf", num_workers=2)

    assert (files_in(machines.box), machines.sent_bytes) == ({"m.gguf": WEIGHTS}, len(WEIGHTS))


def test_free_space_is_checked_before_the_first_byte(machines, monkeypatch):
    write(machines.here, dict.fromkeys(PARTS, WEIGHTS))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000_000))

    with pytest.raises(PodiumError, match=r"On box: .* need 1\.2 MB, but .* has 1\.0 MB free"):
        machines.fetch(PARTS[0])

    assert machines.sent_bytes == 0


def test_a_disk_that_fills_up_meanwhile_is_named(machines, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write(machines.here, {"m.gguf": WEIGHTS})
    monkeypatch.setattr(fetcher, "SYNC_BYTES", 1)
    monkeypatch.setattr(os, "fsync", fail)

    with pytest.raises(PodiumError, match="No space left on device"):
        machines.fetch("m.gguf")


def test_a_read_only_folder_serves_what_it_has_and_says_why_it_gets_no_more(machines, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    write(machines.here, dict.fromkeys(["old.gguf", "new.gguf", "m/config.json", "m/README"], b"1"))
    write(machines.box, {"m/config.json": b"1"})
    machines.fetch("old.gguf")
    monkeypatch.setattr(Path, "mkdir", refuse)  # permissions would not stop root

    machines.fetch("old.gguf")
    machines.fetch("m")
    with pytest.raises(PodiumError, match=r"Read-only file system\. Make it writable"):
        machines.fetch("new.gguf")


def test_a_worker_without_the_call_is_sent_nothing(machines):
    write(machines.here, {"m.gguf": WEIGHTS})
    machines.has_call = False

    assert (machines.fetch("m.gguf").model, machines.read_bytes) == ("m.gguf", 0)
