"""Every server here is a mock on loopback, which is a private address."""

import pytest

from gallery.errors import GalleryError, UntrustedSource
from gallery.install.plan import InstallOptions
from gallery.sources.entry import GalleryFile
from gallery.transfer import network
from gallery.transfer.trust import PUBLIC, TrustPolicy, require_public
from tests.gallery.mock_hub import serving
from tests.gallery.sites import WEIGHTS, config, host, model, publish, quietly, tree


@pytest.fixture
def forbidden():
    with serving({"m.gguf": WEIGHTS, "m.yaml": b"name: m"}) as server:
        yield server


def allowing(server):
    return TrustPolicy(hosts=(server.url.removeprefix("http://"),))


def test_the_operators_gallery_may_be_private_whoever_asks(site, installer, folder):
    publish(site, model("m", host(site, "m.gguf")))
    installer.install("m", quietly, InstallOptions(trust=PUBLIC))
    assert (folder / "m.gguf").read_bytes() == WEIGHTS


@pytest.mark.parametrize("place", ["mock", "file"])
@pytest.mark.parametrize(
    "way", ["model", "config", "files", "parameters", "mmproj", "download_files", "inside a config"]
)
def test_a_request_reaches_no_private_address_or_file(
    site, installer, folder, forbidden, tmp_path, place, way
):
    for name, content in forbidden.files.items():
        (tmp_path / name).write_bytes(content)
    root = forbidden.url if place == "mock" else tmp_path.as_uri()
    uri = f"{root}/m.gguf"
    file = {"filename": "taken.gguf", "uri": uri}
    publish(site, model("m", host(site, "m.gguf")))
    site.files["own.yaml"] = f"parameters: {{model: '{uri}'}}".encode()
    reference, choices = {
        "model": (uri, {}),
        "config": (f"{root}/m.yaml", {}),
        "files": ("m", {"files": [GalleryFile(**file)]}),
        "parameters": ("m", {"overrides": {"parameters": {"model": uri}}}),
        "mmproj": ("m", {"overrides": {"mmproj": uri}}),
        "download_files": ("m", {"overrides": {"download_files": [file]}}),
        "inside a config": (f"{site.url}/own.yaml", {}),
    }[way]
    with pytest.raises(UntrustedSource):
        installer.install(reference, quietly, InstallOptions(trust=allowing(site), **choices))
    assert (forbidden.requests, tree(folder)) == ([], [])


@pytest.mark.parametrize("path", ["/elsewhere/m.gguf", "../m.gguf"])
def test_a_request_cannot_serve_a_file_outside_the_folder(site, installer, path):
    publish(site, {"name": "m"})
    choices = InstallOptions(overrides={"parameters": {"model": path}}, trust=PUBLIC)
    with pytest.raises(UntrustedSource):
        installer.install("m", quietly, choices)


def test_an_allowed_uri_is_fetched_now_and_not_left_in_the_yaml(site, installer, folder):
    publish(site, {"name": "m"})
    overrides = {"parameters": {"model": host(site, "m.gguf")["uri"]}}
    overrides["download_files"] = [host(site, "notes.txt")]
    installer.install("m", quietly, InstallOptions(overrides=overrides, trust=allowing(site)))
    assert config(folder, "m") == {"name": "m", "parameters": {"model": "m.gguf"}}
    assert tree(folder) == ["._gallery_m.yaml", "m.gguf", "m.yaml", "notes.txt"]


@pytest.mark.parametrize("name", ["m.gguf", "m.yaml"])
def test_an_allowed_host_cannot_redirect_to_another(site, installer, forbidden, name):
    site.files[name], site.redirect_files_to = b"", forbidden.url
    with pytest.raises(UntrustedSource):
        installer.install(f"{site.url}/{name}", quietly, InstallOptions(trust=allowing(site)))
    assert (len(site.requests), forbidden.requests) == (1, [])


def test_not_even_the_operator_is_redirected_to_a_file(site, installer, tmp_path):
    (tmp_path / "m.gguf").write_bytes(WEIGHTS)
    site.files["m.gguf"], site.redirect_files_to = b"", tmp_path.as_uri()
    with pytest.raises(UntrustedSource, match="file:"):
        installer.install(f"{site.url}/m.gguf", quietly)


def test_the_address_that_was_connected_to_decides(installer, forbidden, monkeypatch):
    monkeypatch.setattr(network, "look_up", lambda _: [])  # as if the first answer had been fine
    with pytest.raises(UntrustedSource):
        installer.install(f"{forbidden.url}/m.gguf", quietly, InstallOptions(trust=PUBLIC))
    assert forbidden.requests == []


def test_the_hub_is_always_allowed_and_only_it_sees_the_token(hub, site, installer):
    hub.files["m.gguf"] = WEIGHTS
    hub.redirect_files_to = site.url
    choices = InstallOptions(files=[GalleryFile(**host(site, "m.gguf"))], trust=allowing(site))
    installer.install("hf://owner/tiny/m.gguf", quietly, choices)
    assert {request.authorization for request in hub.requests} == {"Bearer test-token"}
    assert {request.authorization for request in site.requests} == {None}


def test_a_password_in_a_url_is_sent_and_not_written_down(site, installer, folder, caplog):
    installer.install(host(site, "m.gguf")["uri"].replace("//", "//me:secret@"), quietly)
    assert site.requests[0].authorization.startswith("Basic ")
    assert "secret" not in caplog.text + (folder / "._gallery_m.yaml").read_text()


@pytest.mark.parametrize(
    "address",
    ["10.0.0.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "::1", "fe80::1", "::ffff:127.0.0.1",
     "64:ff9b::7f00:1", "2002:7f00:1::"],
)  # fmt: skip
def test_private_addresses_are_known_in_every_form(address):
    with pytest.raises(UntrustedSource):
        require_public("host", address)


def test_public_addresses_pass():
    for address in ("1.2.3.4", "2600::1", "64:ff9b::102:304"):
        require_public("host", address)


def test_only_the_user_may_send_a_model_to_another_machine(site, installer, folder):
    publish(site, model("m", host(site, "m.gguf"), worker="box:1"), {"name": "plain"})
    with pytest.raises(GalleryError, match="sets `worker`"):
        installer.install("m", quietly)

    installer.install("plain", quietly, InstallOptions(overrides={"worker": "box:1"}))

    assert config(folder, "plain")["worker"] == "box:1"
