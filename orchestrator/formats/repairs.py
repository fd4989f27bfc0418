"""What the readers of calls may put right. None of these occurs in a well-formed call."""

from enum import StrEnum

from orchestrator.notice import Notice, NoticeCode


class Repair(StrEnum):
    OPENING_TAG = "a missing opening tag was assumed"
    CLOSING_TAG = "a missing closing tag or bracket was assumed"
    JSON_BODY = "JSON was read in the place of the family's own syntax"
    NAMESPACE = 'its recipient, which lacked "functions.", was taken for that tool'
    OPEN_THOUGHT = "it was taken out of the reasoning, which it ended"
    OPEN_VALUE = "a value that was left open was closed"
    EMPTY_VALUE = "an empty value that is no string was left out or made null"
    QUOTES = "wrong or missing quotes were put right"
    ESCAPES = "a line break, tab or backslash in a string was escaped"
    COMMA = "a stray comma was removed"
    NOT_FINITE = "NaN or Infinity, which JSON lacks, became null"
    SPELLING = "a number, true, false or null was respelled as JSON"


Repairs = set[Repair]


def repair_notice(tool: str, repairs: Repairs) -> Notice:
    done = "; ".join(repair for repair in Repair if repair in repairs)
    return Notice(NoticeCode.CALL_REPAIRED, f"The call of {tool} was repaired: {done}.")
