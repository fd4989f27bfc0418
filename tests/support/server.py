"""A real `podium run`, and the ways in which tests talk to it."""

import itertools
import json
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import grpc
import httpx
import openai
import psutil
import yaml

from backends.protocol import worker_pb2 as pb
from backends.protocol.worker_pb2_grpc import WorkerStub
from tests.support.models.puppet import write_puppet

PODIUM = [sys.executable, "-P", "-m", "orchestrator"]
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

_numbers = itertools.count()


@dataclass
class Answer:
    """What must be the same whether a reply is streamed or whole."""

    text: str
    finish_reason: str
    prompt_tokens: int
    completion_tokens: int
    warnings: list
    reasoning: str
    calls: list  # of (name, arguments)
    logprobs: list  # the tokens that have one

    @property
    def warning_codes(self):
        return [warning["code"] for warning in self.warnings]


class Server:
    def __init__(self, process, folder):
        self.process = process
        self.folder = folder
        self.log = ""
        self._logged = threading.Condition()
        self._reader = threading.Thread(target=self._read_log)
        self._reader.start()

    def connect(self):
        self.url = self.wait_for_log(r"Listening on (\S+)")[1]
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    @property
    def openai(self):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0)

    def wait_for_log(self, pattern):
        with self._logged:
            self._logged.wait_for(
                lambda: re.search(pattern, self.log) or self.process.stderr.closed, timeout=60
            )
        found = re.search(pattern, self.log)
        assert found, f"{pattern!r} is not in the log:\n{self.log}"
        return found

    def take_log(self):
        """What has been logged so far, which is then forgotten."""
        with self._logged:
            log, self.log = self.log, ""
        return log

    def add_model(self, file, **config):
        """Write a YAML for a file of the folder, and return the model's name."""
        name = config.pop("name", f"model-{next(_numbers)}")
        parameters = {"model": file, "temperature": 0} | config.pop("parameters", {})
        config = {"name": name, "threads": 1, "parameters": parameters} | config
        (self.folder / f"{name}.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
        return name

    def add_puppet(self, script, config=None, tmpl=None, **puppet):
        file = write_puppet(self.folder / f"puppet-{next(_numbers)}.gguf", script, **puppet)
        if tmpl:
            file.with_name(f"{file.name}.tmpl").write_text(tmpl)
        return self.add_model(file.name, **(config or {}))

    def workers(self):
        """Those that hold a model."""
        return [worker for worker in self.worker_processes() if _holds_model(worker)]

    def worker_processes(self):
        children = psutil.Process(self.process.pid).children()
        alive = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
        return [child for child in alive if "--socket" in child.cmdline()]

    def post(self, path, **body):
        return self.http.post(path, json=body)

    def raw_request(self, path, body):
        """A socket on which the request has been sent, for a client that misbehaves."""
        url = httpx.URL(self.url)
        head = f"POST {path} HTTP/1.1\r\nHost: {url.host}\r\nContent-Length: {len(body)}"
        connection = socket.create_connection((url.host, url.port))
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        return connection

    def whole(self, path, **body):
        response = self.post(path, **body)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, path, status, **body):
        """The error, which must come with that status even if a stream was asked for."""
        responses = [self.post(path, **body, stream=stream) for stream in (False, True)]
        assert [response.status_code for response in responses] == [status] * 2, responses[0].text
        assert responses[0].json()["error"]["code"] == responses[1].json()["error"]["code"]
        return responses[0].json()["error"]

    def chunks(self, path, **body):
        response = self.post(path, **body, stream=True)
        assert response.status_code == 200, response.text
        *events, done, end = [part for part in response.text.split("\n\n") if part[:1] != ":"]
        assert (done, end) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def explain(self, model, **body):
        return self.whole("/v1/explain", model=model, **body)

    def chat(self, model, messages=HELLO, **body):
        return self._both_ways(CHAT, model=model, messages=messages, **body)

    def complete(self, model, prompt, **body):
        return self._both_ways(COMPLETIONS, model=model, prompt=prompt, **body)

    def _both_ways(self, path, **body):
        whole = self.whole(path, **body)
        (choice,) = whole["choices"]
        answer = _answer([choice], whole)
        *chunks, last = self.chunks(path, **body, stream_options={"include_usage": True})
        streamed = _answer([chunk["choices"][0] for chunk in chunks], last)
        assert streamed == answer
        return answer

    def _read_log(self):
        for line in self.process.stderr:
            with self._logged:
                self.log += line
                self._logged.notify_all()
        with self._logged:
            self.process.stderr.close()
            self._logged.notify_all()


def stub_for(worker):
    return WorkerStub(grpc.insecure_channel(f"unix:{worker.cmdline()[-1]}"))


def _holds_model(worker):
    try:
        stub_for(worker).Detokenize(pb.TokenIds())
    except grpc.RpcError:
        return False
    return True


def _answer(choices, ending):
    parts = [choice.get("message") or choice.get("delta", choice) for choice in choices]
    assert all(part.get("reasoning") == part.get("reasoning_content") for part in parts)
    calls = []
    for call in (call for part in parts for call in part.get("tool_calls", ())):
        if "id" in call:
            calls.append((call["function"]["name"], ""))
        calls[-1] = (calls[-1][0], calls[-1][1] + call["function"]["arguments"])
    logprobs = [choice["logprobs"] for choice in choices if choice["logprobs"]]
    return Answer(
        text="".join(part.get("content") or part.get("text") or "" for part in parts),
        finish_reason=choices[-1]["finish_reason"],
        prompt_tokens=ending["usage"]["prompt_tokens"],
        completion_tokens=ending["usage"]["completion_tokens"],
        warnings=ending["warnings"],
        reasoning="".join(part.get("reasoning", "") for part in parts),
        calls=calls,
        logprobs=[
            token
            for some in logprobs
            for token in some.get("tokens") or [entry["token"] for entry in some["content"]]
        ],
    )


@contextmanager
def running_server(folder, *arguments, command=PODIUM, **popen):
    command = [*command, "run", "--models-path", folder, "--address", "127.0.0.1:0", *arguments]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", **popen)
    server = Server(process, folder)
    try:
        server.connect()
        with server.http:
            yield server
    finally:
        process.terminate()
        process.wait(60)
        server._reader.join()
    assert "Traceback" not in server.log, server.log


def podium(*arguments, **options):
    command = [*PODIUM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)
