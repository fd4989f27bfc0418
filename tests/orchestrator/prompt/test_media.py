"""The places of pictures in a prompt, under each kind of template."""

from dataclasses import replace

import pytest

from orchestrator.api.common.content import with_content
from orchestrator.conversation import Conversation, Media, Message, OutputConstraints, ToolCall
from orchestrator.pool.routing import block_hashes
from orchestrator.prompt.backend_template import BackendTemplate
from orchestrator.prompt.go.localai import GoTemplates
from orchestrator.prompt.jinja.template import JinjaTemplate
from orchestrator.prompt.media import MEDIA_MARKER, for_template, lost_media, place_media
from orchestrator.tools.generic import with_generic_tools
from tests.support.models.chat_templates import TEMPLATES, USABLE, WEATHER, markers_of

CALL = ToolCall("call_0001", WEATHER.name, '{"city": "Oslo"}')
# It has SmolVLM's ways: it takes only parts, and writes a marker for those of type "image".
PARTS_ONLY = JinjaTemplate(
    "{% for m in messages %}{{ m.role }}:{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %};{% endfor %}"
)


def image(name="picture", source=""):
    return Media("image", source, name)


def said(*parts, role="user", **fields):
    return with_content(Message(role, **fields), parts)


def build(template, *messages, markers=frozenset()):
    conversation = Conversation(messages)
    prompt, notices = template.build_prompt(for_template(conversation), markers)
    return place_media(prompt, conversation.media), [notice.code for notice in notices]


def names_of(prompt):
    assert all(prompt.text[start:end] == MEDIA_MARKER for start, end, _ in prompt.media)
    return [place.media.param for place in prompt.media]


def screenshot_turns():
    return (
        said("Compare", image("a"), "with", image("b")),
        Message("assistant", tool_calls=(CALL,)),
        said("Taken.", image("c"), role="tool", tool_call_id=CALL.id),
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", USABLE)
def test_a_public_template_writes_a_picture_as_llama_server_has_it_do(name):
    """That gives the template a marker in the text, so the template adds none of its own."""
    template, turns = TEMPLATES[name], screenshot_turns()
    as_text = [
        replace(turns[0], content=f"Compare{MEDIA_MARKER}with{MEDIA_MARKER}", media=()),
        turns[1],
        replace(turns[2], content=f"Taken.{MEDIA_MARKER}", media=()),
    ]

    prompt, _ = build(template, *turns, markers=markers_of(template))

    assert names_of(prompt) == ["a", "b", "c"]
    assert prompt.text == build(template, *as_text)[0].text


def test_markers_that_a_user_types_stay_text_on_both_sides_of_a_picture():
    earlier = image("of another request").placeholder
    typed = f"<image>{MEDIA_MARKER}{earlier}{earlier[:19]}"

    prompt, _ = build(PARTS_ONLY, said(typed, image(), typed), markers=frozenset(["<image>"]))

    assert prompt.text == f"user:{typed}{MEDIA_MARKER}{typed};"
    assert [place.start for place in prompt.media] == [len(f"user:{typed}")]
    assert [prompt.text[start:end] for start, end in prompt.plain] == ["<image>"] * 2


def test_no_file_goes_to_the_template():
    loaded = replace(image(source="U291cmNl"), data=b"Data")

    shown = for_template(Conversation((said(loaded),)))

    assert [(media.source, media.data) for media in (*shown.placeholders, *shown.media)] == [
        ("", b"")
    ]


def test_a_screenshot_survives_the_generic_prompt_for_tools():
    conversation = Conversation(screenshot_turns(), (WEATHER,))

    generic = with_generic_tools(for_template(conversation), OutputConstraints())
    prompt = place_media(PARTS_ONLY.build_prompt(generic, frozenset())[0], conversation.media)

    assert names_of(prompt) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("multimodal", "text", "codes"),
    [
        ("", "@See [img-0]|@@A\nB", []),
        ("{{.Text}}{{range .Images}} <__media__>{{end}}", "See [img-0] @|A\nB @ @", []),
        ("{{range .Images}}{{.ID}}[img-{{.ID}}]{{end}}{{.Text}}", "0@See [img-0]|1@2@A\nB", []),
        ("{{range .Images}}<image>{{end}}{{.Text}}", "@See [img-0]|@@A\nB", ["template_failed"]),
        ("{{range .Images}}<__media__>{{end}}", "@See [img-0]|@@A\nB", ["template_failed"]),
        ("{{.Nothing}}", "@See [img-0]|@@A\nB", ["template_failed"]),
        ("{{", "@See [img-0]|@@A\nB", ["template_failed"]),
    ],
)
def test_go_templates_lay_out_a_message_as_localai_does(multimodal, text, codes):
    template = GoTemplates(chat="{{.Input}}", separator="|", multimodal=multimodal)

    prompt, notices = build(
        template, said("See [img-0]", image("a")), said("A", image("b"), "B", image("c"))
    )

    assert (prompt.text.replace(MEDIA_MARKER, "@"), notices) == (text, codes)
    assert names_of(prompt) == ["a", "b", "c"]


def test_a_picture_that_a_template_drops_is_reported():
    message = said(image("messages[0].content[0]"), role="system")

    prompt, _ = build(GoTemplates(chat="Nothing"), message)

    assert "messages[0].content[0]" in lost_media(prompt, message.media)[0].message


def test_a_backend_that_moves_pictures_to_the_last_user_message_is_reported():
    prompt, codes = build(BackendTemplate(), said("A", image(), "B"))

    assert (prompt.chat.messages[0].content, codes) == ("A\nB", [])
    assert build(BackendTemplate(), said(image()), said("B"))[1] == ["messages_adapted"]


def test_routing_knows_a_picture_again_and_tells_it_from_another():
    def hashes(source, question):
        return block_hashes(Conversation((said(image(source=source), question),)))

    first = hashes("AAAA", "What?")

    assert hashes("AAAA", "Where?")[:8] == first[:8]
    assert not set(hashes("AAAB", "What?")) & set(first)
