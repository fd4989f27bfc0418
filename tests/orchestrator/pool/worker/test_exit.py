import asyncio
import os
import pickle

import pytest

from backends.registry import BackendEntry
from orchestrator.errors import ExitCause
from orchestrator.pool.worker.process import SIGNAL_ADVICE, WorkerProcess
from orchestrator.pool.worker.remote import RemoteProcess


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("signal.raise_signal(signal.SIGKILL)", ExitCause.KILLED),
        ("signal.raise_signal(signal.SIGTERM)", ExitCause.CRASHED),
        (f"sys.exit({SIGNAL_ADVICE[9]!r})", ExitCause.EXITED),
        ("input()", ExitCause.STOPPED),
    ],
    ids=["killed", "another signal", "it only talks of a kill", "stopped"],
)
def test_an_exit_has_its_cause_also_on_another_node(tmp_path, monkeypatch, program, cause):
    (tmp_path / "ending.py").write_text(f"import signal, sys; {program}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    async def run():
        process = await WorkerProcess.start(BackendEntry("ending", "ending", (), None, bool))
        if cause is ExitCause.STOPPED:
            await process.stop()
        sent = pickle.loads(pickle.dumps(await process.ended))  # as Ray carries it
        remote = RemoteProcess("box", process.pid)
        remote.note_end(sent.message, sent.cause)
        return (await remote.ended).as_error()

    death = asyncio.run(run())

    assert death.cause is cause
    assert death.message.startswith("On box: The worker ")
