"""A real `podium worker`, and what tests of several machines share."""

import subprocess
from contextlib import contextmanager

from tests.support.programs import program
from tests.support.server import PODIUM, Server

TOKEN = ("--worker-token", "secret")
SAMPLED = {"max_tokens": 1500, "temperature": 1, "seed": 5, "ignore_eos": True}


@contextmanager
def running_worker(folder, *arguments):
    """It has the `address` for a YAML."""
    command = [*PODIUM, "worker", "--listen", "127.0.0.1:0", "--models-path", folder, *TOKEN]
    process = subprocess.Popen([*command, *arguments], stderr=subprocess.PIPE, encoding="utf-8")
    worker = Server(process, folder)
    try:
        worker.address = worker.wait_for_log(r"Listening on (\S+),")[1]
        yield worker
    finally:
        process.terminate()
        process.wait(60)
    assert "Traceback" not in worker.log, worker.log


def replicas_of(server, model, state="ready"):
    workers = server.http.get("/backend/ps").json()["workers"]
    return [worker for worker in workers if (worker["name"], worker["state"]) == (model, state)]


def write_certificate(folder, name):
    """One that signs itself, and its key."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key
