"""Pictures and sound through each dialect, on models with random projectors."""

import base64
import io
import wave

import psutil
import pytest

from tests.support.media_site import media_site
from tests.support.models.miniature import write_miniature
from tests.support.models.projector import picture, write_projector
from tests.support.remote import TOKEN, replicas_of, running_worker
from tests.support.server import CHAT, podium, running_server
from tests.support.streams import streaming

pytestmark = pytest.mark.slow

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
CAT, DOG = picture(1), picture(2)
EXACT = {"flash_attention": "off", "cache_type_k": "f32", "cache_type_v": "f32"}


def encoded(file):
    return base64.b64encode(file).decode()


def url_of(file):
    return file if isinstance(file, str) else f"data:image/png;base64,{encoded(file)}"


def chat_image(file, **fields):
    return {"type": "image_url", "image_url": {"url": url_of(file), **fields}}


def responses_image(file, **fields):
    return {"type": "input_image", "image_url": url_of(file), **fields}


def messages_image(file):
    inline = {"type": "base64", "media_type": "image/jpeg"}
    is_url = isinstance(file, str)
    source = {"type": "url", "url": file} if is_url else inline | {"data": encoded(file)}
    return {"type": "image", "source": source}


def user(*parts):
    content = [{"type": "text", "text": one} if isinstance(one, str) else one for one in parts]
    return {"role": "user", "content": content}


def asking(path, file):
    """The body of a question about a picture, and the picture's part."""
    image = {CHAT: chat_image, RESPONSES: responses_image, MESSAGES: messages_image}[path](file)
    key = "input" if path == RESPONSES else "messages"
    return {key: [user("Look:", image, "What?")], "max_tokens": 12}, f"{key}[0].content[1]"


def after_screenshot(path, file):
    if path == CHAT:
        call = {"id": "a", "function": {"name": "shoot", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": "a", "content": [chat_image(file)]}
        turns = [{"role": "assistant", "tool_calls": [call]}, result]
    elif path == MESSAGES:
        call = {"type": "tool_use", "id": "a", "name": "shoot"}
        result = {"type": "tool_result", "tool_use_id": "a", "content": [messages_image(file)]}
        turns = [{"role": "assistant", "content": [call]}, user(result)]
    else:
        call = {"type": "function_call", "call_id": "a", "name": "shoot"}
        output = [responses_image(file)]
        turns = [call, {"type": "function_call_output", "call_id": "a", "output": output}]
    return {"input" if path == RESPONSES else "messages": [user("Go"), *turns], "max_tokens": 12}


def text_of(reply):
    if "choices" in reply:
        return reply["choices"][0]["message"]["content"]
    return (reply["output"][0] if "output" in reply else reply)["content"][0]["text"]


def explained(server, path, **body):
    return server.whole(f"/v1/explain?route={path}", **body)


def write_seeing(folder, family="idefics3"):
    model = write_miniature(folder / "model.gguf", "qwen3moe")
    return write_projector(folder / f"mmproj-{family}.gguf", model, family).name


@pytest.fixture(scope="module")
def site():
    with media_site(cat=CAT, page=b"<html>") as site:
        yield site


@pytest.fixture(scope="module")
def server(tmp_path_factory, site):
    flags = ["--allowed-download-hosts", site.host, *TOKEN]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        with running_server(tmp_path_factory.mktemp("models"), *flags) as server:
            yield server


@pytest.fixture(scope="module")
def seeing(server):
    mmproj = write_seeing(server.folder)
    return server.add_model("model.gguf", name="seeing", mmproj=mmproj, context_size=2048, **EXACT)


@pytest.fixture(scope="module")
def blind(server):
    return server.add_puppet(["Hi"])


@pytest.fixture(params=[CHAT, RESPONSES, MESSAGES])
def path(request):
    return request.param


def test_each_dialect_gives_the_model_the_same_picture(server, seeing, site, path):
    def answer(path, file):
        return text_of(server.whole(path, model=seeing, **asking(path, file)[0]))

    assert answer(path, CAT) == answer(CHAT, CAT) == answer(path, f"{site.url}/cat")
    assert answer(path, DOG) != answer(path, CAT)


def test_a_screenshot_in_a_tools_result_is_seen(server, seeing, path):
    cat, dog = (server.whole(path, model=seeing, **after_screenshot(path, f)) for f in (CAT, DOG))
    (media,) = explained(server, path, model=seeing, **after_screenshot(path, CAT))["media"]

    assert text_of(cat) != text_of(dog)
    assert "content_ignored" not in str(cat["warnings"])
    assert media["part"].startswith(("messages[2].content[0]", "input[2].output[0]"))


def test_a_model_that_cannot_see_names_one_that_can_and_fetches_nothing(
    server, seeing, blind, site, path
):
    site.requests.clear()
    body, part = asking(path, f"{site.url}/cat")
    screenshot = after_screenshot(path, f"{site.url}/cat")

    message = server.refusal(path, 400, model=blind, **body)["message"]
    reply = server.whole(path, model=blind, **screenshot)

    assert all(words in message for words in (part, "cannot see", repr(seeing)))
    assert "content_ignored" in [warning["code"] for warning in reply["warnings"]]
    assert "left out]" in explained(server, path, model=blind, **screenshot)["prompt"]
    assert site.requests == []


def test_what_is_no_picture_is_refused_by_its_part(server, seeing, site, path):
    for file in (b"no picture", CAT[:80], f"{site.url}/page", "file:///cat.png", "data:,?"):
        body, part = asking(path, file)

        error = server.refusal(path, 400, model=seeing, **body)

        assert part in error["message"]
        assert path == MESSAGES or error["param"] == part  # Anthropic's errors have none


def test_explain_and_the_counts_agree_on_a_pictures_tokens(server, seeing):
    body = asking(MESSAGES, CAT)[0] | {"model": seeing}

    explanation = server.whole("/v1/explain", **body)
    counted = server.whole(f"{MESSAGES}/count_tokens", **body)["input_tokens"]
    usage = server.whole(CHAT, model=seeing, **asking(CHAT, CAT)[0])["usage"]

    (media,) = explanation["media"]
    start, end = media["position"], media["position"] + media["tokens"]
    assert (media["width"], media["height"], media["bytes"]) == (96, 64, len(CAT))
    assert explanation["prompt"][media["offset"] :].startswith("<__media__>What?")
    assert "".join(explanation["pieces"][:start]).endswith("Look:")
    assert "".join(explanation["pieces"][end:]).startswith("What?")
    assert counted == usage["prompt_tokens"] == len(explanation["tokens"])


def test_low_detail_takes_fewer_tokens_in_each_spelling(server, seeing):
    def tokens(path, part):
        body = {"input" if path == RESPONSES else "messages": [user(part)]}
        return explained(server, path, model=seeing, **body)["media"][0]["tokens"]

    large = picture(1, (400, 400))
    low = tokens(CHAT, chat_image(large, detail="low"))

    assert tokens(RESPONSES, responses_image(large, detail="low")) == low
    assert tokens(CHAT, {"type": "image_url", "image_url": url_of(large)}) > low


def test_pictures_count_against_the_context(server, seeing):
    messages = [user(*[chat_image(CAT)] * 60)]

    error = server.refusal(CHAT, 400, model=seeing, messages=messages)
    counted = server.whole(
        f"{MESSAGES}/count_tokens", model=seeing, messages=[user(*[messages_image(CAT)] * 60)]
    )

    assert error["code"] == "context_length_exceeded"
    assert f"has {counted['input_tokens']} tokens" in error["message"]


def test_a_typed_marker_is_no_picture(server, seeing):
    explanation = server.explain(seeing, messages=[user("<__media__>", chat_image(CAT))])

    (media,) = explanation["media"]
    assert "".join(explanation["pieces"][: media["position"]]).endswith("<__media__>")


def test_a_later_response_still_has_the_picture_and_finds_it_cached(server, seeing):
    first = server.whole(RESPONSES, model=seeing, **asking(RESPONSES, picture(3))[0])
    body = {"model": seeing, "previous_response_id": first["id"], "input": "And?", "max_tokens": 1}

    (media,) = explained(server, RESPONSES, **body)["media"]
    cached = server.whole(RESPONSES, **body)["usage"]["input_tokens_details"]["cached_tokens"]

    assert cached >= media["position"] + media["tokens"]


def test_the_cache_account_finds_a_changed_picture(server, seeing):
    def body(file):
        messages = [user("Once upon a time", chat_image(file), "there was a long tale. " * 20)]
        return {"model": seeing, "messages": messages, "max_tokens": 1}

    server.whole(CHAT, **body(picture(4)))
    difference = server.whole("/v1/explain", **body(picture(5)))["cache"]["difference"]

    assert difference["place"]["message"] == 0
    assert difference["place"]["position"] - len("Once upon a time") in range(len("<__media__>"))


def test_a_photo_may_take_a_body_over_the_upload_limit_and_text_may_not(server, seeing):
    photo = CAT + bytes(20 * 2**20)

    assert server.explain(seeing, messages=[user(chat_image(photo))])["media"][0]["width"] == 96
    for path in (CHAT, "/v1/embeddings"):
        assert server.post(path, model=seeing, input="x" * 2**24).status_code == 413


def test_sound_goes_to_a_model_that_hears_and_to_no_other(server, seeing):
    mmproj = write_projector(
        server.folder / "mmproj-ear.gguf", server.folder / "model.gguf", "ultravox"
    )
    hearing = server.add_model("model.gguf", mmproj=mmproj.name, context_size=2048)
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(range(250)) * 128)
    part = {
        "type": "input_audio",
        "input_audio": {"data": encoded(file.getvalue()), "format": "wav"},
    }

    (media,) = server.explain(hearing, messages=[user(part)])["media"]
    answer = server.chat(hearing, [user(part)], max_tokens=2)
    error = server.refusal(CHAT, 400, model=seeing, messages=[user(part)])

    assert (media["type"], media["seconds"]) == ("audio", 1)
    assert answer.prompt_tokens > media["tokens"] > 0
    assert all(words in error["message"] for words in ("cannot hear", hearing))


def test_a_reply_about_a_fetched_picture_goes_on_after_a_kill(server, seeing, site):
    body = {"messages": [user(chat_image(f"{site.url}/cat"))], "max_tokens": 400}
    body |= {"temperature": 1, "seed": 3, "ignore_eos": True}
    expected = text_of(server.whole(CHAT, model=seeing, **body))
    worker = psutil.Process(replicas_of(server, seeing)[0]["pid"])
    site.requests.clear()

    with streaming(server, seeing, CHAT, **body) as stream:
        stream.read(3)
        worker.kill()
        stream.read()

    deltas = [choice["delta"] for chunk in stream.chunks for choice in chunk["choices"]]
    assert "".join(delta.get("content") or "" for delta in deltas) == expected
    assert "worker_restarted" in stream.warning_codes
    assert len(site.requests) == 1


def test_a_remote_worker_gets_the_bytes(server, seeing, tmp_path):
    body = asking(CHAT, CAT)[0]
    with running_worker(tmp_path) as box:
        (tmp_path / write_seeing(tmp_path)).rename(tmp_path / "far-eye.gguf")
        (tmp_path / "model.gguf").rename(tmp_path / "far.gguf")
        far = server.add_model("far.gguf", mmproj="far-eye.gguf", worker=box.address, **EXACT)

        assert text_of(server.whole(CHAT, model=far, **body)) == text_of(
            server.whole(CHAT, model=seeing, **body)
        )


def test_the_commands_send_pictures(server, seeing, tmp_path):
    (cat := tmp_path / "my cat").write_bytes(CAT)
    (dog := tmp_path / "dog.png").write_bytes(DOG)
    short = server.add_model(
        "model.gguf", mmproj="mmproj-idefics3.gguf", parameters={"max_tokens": 12}, **EXACT
    )
    flags = ["--address", server.url.removeprefix("http://"), "--image", cat]

    talk = podium("chat", short, *flags, input=f"A\n/clear\n/image {dog}\nB\n")
    shown = podium("explain", short, "A", *flags).stdout
    absent = podium("chat", short, "--image", tmp_path / "absent.png")

    first = server.chat(short, [user(chat_image(CAT), "A")]).text
    second = server.chat(short, [user(chat_image(CAT), chat_image(DOG), "B")]).text
    assert talk.stdout == f"{first}\n{second}\n"
    assert "⟦image 96x64, " in shown
    assert f"messages[0].content[0]  image 96x64, {len(CAT)} bytes" in shown
    assert (absent.returncode, "absent.png" in absent.stderr) == (1, True)
