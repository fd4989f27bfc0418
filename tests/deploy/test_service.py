"""The service files, with these tests in the place of systemd and launchd."""

import os
import plistlib
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from orchestrator.api.settings import HttpSettings
from orchestrator.cli.serving import UNLOAD_SECONDS
from orchestrator.cli.systemd import Notifier
from tests.gallery.mock_hub import serving
from tests.gallery.sites import host
from tests.support.models.puppet import write_puppet
from tests.support.programs import ROOT, program
from tests.support.server import CHAT, HELLO, Server, running_server
from tests.support.streams import add_endless, streaming
from tests.support.waiting import eventually

DEPLOY = ROOT / "deploy"
PODIUM = Path(sys.executable).with_name("podium")
STOP_SECONDS = HttpSettings().drain_seconds + UNLOAD_SECONDS

linux = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")


def settings_of(unit):
    """Each key's values, since a key may be repeated."""
    settings = defaultdict(list)
    for key, value in re.findall(r"^(\w+)=(.*)", (DEPLOY / unit).read_text(), re.M):
        settings[key].append(value)
    return settings


class NotifySocket:
    """systemd's end of NOTIFY_SOCKET."""

    def __init__(self, address):
        self.address = address
        self.received = []
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(re.sub("^@", "\0", address))
        self.socket.settimeout(90)

    def wait_for(self, field):
        while True:
            lines = self.socket.recv(4096).decode().split("\n")
            self.received.append(message := dict(line.split("=", 1) for line in lines))
            if field in message:
                return message


@pytest.fixture
def manager(request):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        is_abstract = getattr(request, "param", "") == "abstract"
        manager = NotifySocket(f"@podium-{uuid.uuid4()}" if is_abstract else f"{folder}/notify")
        with manager.socket:
            yield manager


@contextmanager
def process_of(command, **options):
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def started(unit, root, manager, files):
    """The unit's command, folders and variables, under `root`. Its log is a journal's stream."""
    settings = settings_of(unit)

    def moved(text):
        text = re.sub(r"(^|=)-?(?=/var/|/etc/|%h)", rf"\1{root}", text)
        return text.replace("%h", "/home").replace("%i", "0")

    for key, parent in {"StateDirectory": "var/lib", "CacheDirectory": "var/cache"}.items():
        for name in " ".join(settings[key]).split():
            (root / parent / name).mkdir(parents=True, exist_ok=True)
    (root / "home/.local/bin").mkdir(parents=True, exist_ok=True)
    (root / "home/.local/bin/podium").symlink_to(PODIUM)
    assigned = list(map(moved, settings["Environment"]))
    for file in settings["EnvironmentFile"]:
        assigned += files.get(file.removeprefix("-"), [])
    journal, stream = os.pipe()
    variables = {
        "PATH": str(PODIUM.parent),
        "NOTIFY_SOCKET": manager.address,
        "WATCHDOG_USEC": "4000000",
        "JOURNAL_STREAM": f"{os.fstat(stream).st_dev}:{os.fstat(stream).st_ino}",
    } | dict(pair.split("=", 1) for pair in assigned)
    variables.pop("PYTHONPYCACHEPREFIX", None)  # to fill it would take longer than the test
    command = shlex.split(*settings["ExecStart"])
    folder = moved(*settings["WorkingDirectory"])
    if settings["WorkingDirectory"][0].startswith("-") and not Path(folder).is_dir():
        folder = "/"
    with process_of(command, env=variables, cwd=folder, stdout=stream, stderr=stream) as process:
        os.close(stream)
        process.stderr = os.fdopen(journal)
        yield Server(process, Path(variables["PODIUM_MODELS_PATH"]))


def assert_children_cannot_notify(process):
    children = psutil.Process(process.pid).children(recursive=True)
    assert children
    for child in children:
        assert not {"NOTIFY_SOCKET", "WATCHDOG_USEC"} & child.environ().keys()


@linux
@pytest.mark.slow
def test_systemd_finds_no_fault_in_the_units():
    command = [program("systemd-analyze"), "verify", *sorted(DEPLOY.glob("*.service"))]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "podium" not in done.stdout + done.stderr  # an unknown key is only a warning


@pytest.mark.parametrize("unit", ["podium.service", "podium-user.service"])
def test_a_unit_lets_the_controller_look_after_its_workers(unit):
    settings = settings_of(unit)

    assert (settings["KillMode"], settings["OOMPolicy"]) == (["mixed"], ["continue"])
    assert int(settings["TimeoutStopSec"][0].removesuffix("s")) >= STOP_SECONDS


def test_the_workers_unit_has_the_servers_sandbox():
    server, worker = settings_of("podium.service"), settings_of("podium-worker@.service")

    assert {key for key in {*server, *worker} if server[key] != worker[key]} == {
        *("Description", "SyslogIdentifier", "ExecStart", "Environment", "EnvironmentFile"),
        *("TimeoutStartSec", "TimeoutStopSec"),
    }


@pytest.mark.parametrize("manager", ["path", pytest.param("abstract", marks=linux)], indirect=True)
def test_a_status_stays_one_field(manager, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", manager.address)
    (notifier := Notifier()).attach()
    notifier.status("Loading café\nREADY=1 \udcff")

    assert manager.wait_for("STATUS") == {"STATUS": "Loading café READY=1 ?"}


def test_a_socket_that_is_gone_costs_one_warning(manager, monkeypatch, caplog):
    monkeypatch.setenv("NOTIFY_SOCKET", f"{manager.address}-gone")
    (notifier := Notifier()).attach()
    notifier.ready("Listening")
    notifier.stopping()

    assert ["notify-gone" in message for message in caplog.messages] == [True]


@linux
@pytest.mark.slow
def test_the_server_installs_loads_says_ready_and_drains(tmp_path, manager):
    puppet = write_puppet(tmp_path / "puppet.gguf", ["Hi"]).read_bytes()
    with ExitStack() as stack:
        url = host(stack.enter_context(serving({})), "puppet.gguf", puppet)["uri"]
        lines = ["PODIUM_ADDRESS=127.0.0.1:0", "PODIUM_API_KEYS=secret", "PODIUM_DRAIN_TIMEOUT=10m"]
        lines += [f"PODIUM_MODELS={url}", "PODIUM_LOAD_TO_MEMORY=absent,puppet"]
        files = {"/etc/podium/podium.env": lines}
        server = stack.enter_context(started("podium.service", tmp_path, manager, files))

        address = manager.wait_for("READY")["STATUS"].removeprefix("Listening on ")
        assert httpx.get(f"{address}/readyz", trust_env=False).status_code == 200
        statuses = [message["STATUS"] for message in manager.received if "STATUS" in message]
        assert statuses[0].startswith("downloading")
        assert statuses[-2] == "Loading puppet"
        assert manager.wait_for("WATCHDOG") == {"WATCHDOG": "1"}
        assert_children_cannot_notify(server.process)

        server.connect()
        stack.enter_context(server.http)
        assert server.post(CHAT, model="puppet", messages=HELLO).status_code == 401
        server.http.headers["x-api-key"] = "secret"
        assert server.chat("puppet").text == "Hi"
        with streaming(server, add_endless(server), max_tokens=1000) as stream:
            server.process.terminate()
            stopping = manager.wait_for("STOPPING")
            assert stream.read().finish_reasons == ["length"]

        assert int(stopping["EXTEND_TIMEOUT_USEC"]) > 600e6
        assert server.process.wait(60) in (0, -signal.SIGTERM)  # both are clean, to systemd
        assert "\n<6>INFO Listening on" in server.log
        assert "\n<3>ERROR absent was not loaded" in server.log
        assert not {"\x1b", "\r"} & set(server.log)


@linux
@pytest.mark.slow
def test_the_users_unit_starts_in_a_home_with_another_programs_settings(tmp_path, manager):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/.env").write_text("API_KEY=of-another-program")
    files = {"%h/.podium/.env": ["PODIUM_ADDRESS=127.0.0.1:0"]}
    with started("podium-user.service", tmp_path, manager, files):
        address = manager.wait_for("READY")["STATUS"].removeprefix("Listening on ")

        assert httpx.get(f"{address}/v1/models", trust_env=False).json()["data"] == []


@linux
@pytest.mark.slow
def test_a_wrong_setting_ends_with_a_status_that_is_not_retried(tmp_path, manager):
    files = {"/etc/podium/podium.env": ["PODIUM_DRAIN_TIMEOUT=soon"]}
    with started("podium.service", tmp_path, manager, files) as server:
        status = server.process.wait(60)

    assert str(status) in settings_of("podium.service")["RestartPreventExitStatus"][0].split()
    server.wait_for_log("'soon' is not a duration")


@linux
@pytest.mark.slow
@pytest.mark.parametrize("manager", ["abstract"], indirect=True)
def test_the_worker_says_ready_answers_and_stops_cleanly(tmp_path, manager):
    files = {
        "/etc/podium/worker.env": ["PODIUM_WORKER_TOKEN=secret"],
        "/etc/podium/worker-%i.env": ["PODIUM_LISTEN=127.0.0.1:0"],
    }
    with started("podium-worker@.service", tmp_path, manager, files) as worker:
        address = manager.wait_for("READY")["STATUS"].removeprefix("Listening on ")
        socket.create_connection(address.split(":")).close()
        assert_children_cannot_notify(worker.process)
        write_puppet(worker.folder / "puppet.gguf", ["Hi"])
        with running_server(tmp_path, "--worker-token", "secret") as server:
            assert server.chat(server.add_model("puppet.gguf", worker=address)).text == "Hi"

        manager.wait_for("READY")  # it has started again, empty
        children = psutil.Process(worker.process.pid).children()
        worker.process.terminate()
        manager.wait_for("STOPPING")

        assert worker.process.wait(60) == 0
        assert not any(child.is_running() for child in children)
        assert {"WATCHDOG": "1"} in manager.received


def test_launchd_neither_throttles_the_server_nor_cuts_its_drain_short():
    [file] = DEPLOY.glob("*.plist")
    job = plistlib.loads(file.read_bytes())

    assert (job["Label"], job["ProcessType"], job["KeepAlive"]) == (file.stem, "Interactive", True)
    assert job["ExitTimeOut"] >= STOP_SECONDS


@pytest.mark.slow
def test_the_launchd_job_answers_with_the_settings_of_its_folder(tmp_path):
    text = (DEPLOY / "local.podium.plist").read_text().replace("/Users/YOU", str(tmp_path))
    job = plistlib.loads(text.encode())
    for folder in (".podium/models", ".local/bin", "Library/Logs"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / ".local/bin/podium").symlink_to(PODIUM)
    (tmp_path / ".podium/.env").write_text("PODIUM_ADDRESS=127.0.0.1:0")
    write_puppet(tmp_path / ".podium/models/puppet.gguf", ["Hi"])
    variables = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
    log = Path(job["StandardErrorPath"])
    with (
        log.open("a") as file,
        process_of(
            job["ProgramArguments"], env=variables, cwd=job["WorkingDirectory"], stderr=file
        ),
    ):
        eventually(lambda: "Listening on" in log.read_text(), 90)
        url = re.search(r"\d{4}-\d\d-\d\d [\d:]+ INFO Listening on (\S+)", log.read_text())[1]
        body = {"model": "puppet.gguf", "messages": HELLO, "temperature": 0}
        reply = httpx.post(url + CHAT, json=body, timeout=90, trust_env=False).json()

    assert reply["choices"][0]["message"]["content"] == "Hi"


@pytest.mark.slow
def test_a_command_works_with_its_standard_error_closed(tmp_path):
    command = ["sh", "-c", 'exec "$@" 2>&-', "sh", PODIUM, "doctor", "--models-path", tmp_path]
    variables = os.environ | {"JOURNAL_STREAM": "1:1"}

    assert b"no_models" in subprocess.run(command, env=variables, stdout=subprocess.PIPE).stdout


@linux
@pytest.mark.slow
def test_commands_work_from_a_folder_that_is_closed_to_them(tmp_path):
    """As after `sudo -u podium` in one's own home."""
    (closed := tmp_path / "closed").mkdir()
    models = tmp_path / "models"
    puppet = write_puppet(tmp_path / "puppet.gguf", ["Hi"]).read_bytes()
    variables = {"PATH": os.environ["PATH"], "HOME": str(closed)}
    as_user = [program("setpriv"), "--bounding-set=-all"] if os.geteuid() == 0 else []

    def run(*arguments):
        closed.chmod(0o700)
        command = [*as_user, "sh", "-c", 'chmod 0 . && exec "$@"', "sh", PODIUM, *arguments]
        done = subprocess.run(command, cwd=closed, env=variables, capture_output=True, text=True)
        closed.chmod(0o700)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, done.stdout + done.stderr

    with serving({}) as hub:
        variables["HF_ENDPOINT"] = hub.url  # for which a token is looked for in the home
        url = host(hub, "puppet.gguf", puppet)["uri"]
        assert run("models", "install", url, "--models-path", models)[0] == 0
    assert run("doctor", "puppet", "--models-path", models)[0] == 0
    assert "Cannot use models: Permission denied" in run("run", "--address", "127.0.0.1:0")[1]
    assert "cannot be read" in run("models", "list", "--ollama", "--models-path", models)[1]
