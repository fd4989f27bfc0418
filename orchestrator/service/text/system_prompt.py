"""Finds the system prompt that a prompt holds, and who put it there."""

from dataclasses import replace

from orchestrator.config.provenance import where_item
from orchestrator.config.settings import Setting, Settings
from orchestrator.conversation import Conversation, Message
from orchestrator.errors import PodiumError
from orchestrator.request import Request
from orchestrator.service.text.rendering import RenderedPrompt, Renderer
from orchestrator.service.text.truncation import SYSTEM_ROLES

PROBE = "\u2460probe\u2461"  # no real text starts or ends as it does


async def system_prompts(
    request: Request, rendered: RenderedPrompt, renderer: Renderer
) -> Settings:
    """The first is `system_prompt`. If there are more, they are `system_prompt[1]` and so on."""
    model, given = renderer.profile.model, request.prompts[0]
    config, found = model.config, list[Setting]()
    if (text := (config.system_prompt or "").strip()) and text in rendered.text:
        found.append(Setting(config.system_prompt, model.where("system_prompt")))
    if isinstance(given, Conversation):
        if config.system_message and given.messages[0].role not in SYSTEM_ROLES:
            found.append(Setting(config.system_message, model.where("system_message")))
        found += [
            Setting(message.content, where_item(model, "messages", index))
            for index, message in enumerate(config.messages)
            if message.role in SYSTEM_ROLES
        ]
        if own := [one.content for one in given.messages if one.role in SYSTEM_ROLES]:
            found.append(Setting("\n\n".join(own), "request"))
        if not found and (text := await _templates_own(request, renderer)) in rendered.text:
            found += [Setting(text, f"the template: {rendered.template.source}")] if text else []
    first, *more = found or [Setting(None, "default")]
    return {"system_prompt": first} | {f"system_prompt[{n}]": one for n, one in enumerate(more, 1)}


async def _templates_own(request: Request, renderer: Renderer) -> str:
    """What the template writes in the place of a system message when there is none."""
    question, plain = Message("user", "Hi"), replace(request, continue_final=False)
    try:
        without = (await renderer.chat(Conversation((question,)), plain)).text
        probed = await renderer.chat(Conversation((Message("system", PROBE), question)), plain)
    except PodiumError:  # some refuse a system message
        return ""
    before, is_written, after = probed.text.partition(PROBE)
    if not (is_written and without.startswith(before) and without.endswith(after)):
        return ""
    return without[len(before) : len(without) - len(after)].strip()
