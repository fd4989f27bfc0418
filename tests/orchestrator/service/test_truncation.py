from orchestrator.conversation import Message, ToolCall
from orchestrator.service.text.truncation import cut_at, cut_points

SYSTEM = Message("system", "Be brief.")
TURN = (Message("user", "question"), Message("assistant", "an answer"))
STEP = (Message("assistant", tool_calls=(ToolCall("", "run", "{}"),)), Message("tool", "result"))


def test_a_single_question_has_no_cut():
    assert cut_points((SYSTEM, TURN[0]), 1) == cut_points((SYSTEM, TURN[0], *STEP), 1) == []


def test_an_agent_keeps_its_task_and_no_result_loses_its_call():
    task = Message("user", "the task")
    messages = (SYSTEM, *TURN, *STEP, task, *STEP * 3)

    kept = [cut_at(messages, cut) for cut in cut_points(messages, 1)]

    assert kept == [(SYSTEM, task, *STEP * count) for count in (3, 2, 1)]


def test_a_longer_conversation_has_the_same_early_cuts():
    short, long = (cut_points((SYSTEM, *TURN * count, TURN[0]), 100) for count in (30, 33))

    assert len(short) < 8
    assert short[:-1] == long[: len(short) - 1]
    assert (short[-1], long[-1]) == (61, 67)
