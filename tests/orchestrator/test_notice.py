import json
import pickle
from dataclasses import asdict

from pydantic import TypeAdapter
from pydantic_core import to_json

from orchestrator.location import FileLocation
from orchestrator.notice import Notice, NoticeCode

LOCATED = Notice(NoticeCode.IGNORED_KEY, "No.", key="numa", location=FileLocation("m.yaml", 2))


def test_clients_get_only_the_code_and_the_message():
    expected = {"code": "ignored_key", "message": "No."}

    assert asdict(LOCATED) == json.loads(to_json(LOCATED)) == expected
    assert TypeAdapter(Notice).dump_python(LOCATED) == expected
    assert TypeAdapter(Notice).json_schema()["properties"].keys() == expected.keys()


def test_the_key_and_the_location_leave_the_sandbox_but_tell_no_two_notices_apart():
    copy = pickle.loads(pickle.dumps(LOCATED))

    assert (copy.key, copy.location) == ("numa", ("m.yaml", 2))
    assert len({copy, Notice(NoticeCode.IGNORED_KEY, "No.")}) == 1
