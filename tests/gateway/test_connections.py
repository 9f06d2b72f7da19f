"""Below the API: what clients, providers and outbound proxies do to a connection."""

import json
import os
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.gateway.running import CHAT, command, connection, post, read_until
from tests.support import program
from ukemi._gateway.server import choose_routing
from ukemi.errors import SettingsError

BODY = json.dumps(CHAT).encode()
ANSWER = b'{"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}'
OK = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: %d\r\n\r\n%b" % (len(ANSWER), ANSWER)
OFFER = "connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAEAAEAA"


def dial(url):
    return socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=60)


def all_from(client):
    received = b""
    with suppress(ConnectionResetError):
        while more := client.recv(2**16):
            received += more
    return received


@contextmanager
def answering(answer, tls=None):
    """A provider or a proxy that gives these bytes."""
    heads = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), tls.wrap_socket(self.request, True) if tls else self.request as client:
                heads.append(read_until(client, b"\r\n\r\n").decode())
                client.sendall(answer)
                all_from(client)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", heads
        finally:
            server.shutdown()


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_http2_is_declined_and_the_body_is_read(chunked, gateway, provider):
    body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY) if chunked else BODY
    head = f"{OFFER}\r\n" + ("transfer-encoding: chunked" if chunked else f"content-length: {len(BODY)}")
    with connection(gateway(), body, head) as client:
        assert read_until(client, b"Hello").startswith(b"HTTP/1.1 200")
        client.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n".encode())
        client.sendall(body)
        assert b"HTTP/1.1 200" in read_until(client, b"Hello")
    assert [sent.prompt for sent in provider.requests] == ["Hello?"] * 2


@pytest.mark.parametrize("sent", [b"nonsense\r\n\r\n", b"CONNECT localhost:1 HTTP/1.1\r\n\r\n"])
def test_what_is_no_request_for_the_gateway_is_refused(sent, gateway):
    with dial(gateway()) as client:
        client.sendall(sent)
        assert all_from(client).startswith(b"HTTP/1.1 400")


def test_headers_without_end_are_refused(gateway):
    with dial(gateway()) as client:
        client.sendall(b"POST /v1/messages HTTP/1.1\r\nx: ".ljust(2**16 + 1, b"x"))
        assert read_until(client, b"32 KiB").startswith(b"HTTP/1.1 431")


@pytest.mark.parametrize("sent", [b"", b"POST /v1/mess", b"GET /healthz HTTP/1.1\r\n\r\nGET /hea"])
def test_a_connection_whose_headers_never_come_is_closed(sent, gateway, monkeypatch):
    monkeypatch.setattr("ukemi._gateway.server._KEEP_ALIVE_S", 0.2)
    with dial(gateway()) as client, suppress(ConnectionError):
        client.sendall(sent)
        assert all_from(client).count(b"HTTP/1.1") <= 1


def test_a_providers_long_header_passes(gateway):
    with answering(OK.replace(b"OK", b"OK\r\nx-long: " + b"x" * 20_000)) as (address, _):
        assert len(post(gateway(upstream=f"http://{address}")).headers["x-long"]) == 20_000


def test_an_answer_that_is_not_http_is_retried_unless_the_request_may_have_acted(gateway, clock):
    acting = {"model": "large", "input": "Pay", "tools": [{"type": "mcp", "server_label": "bank"}]}
    with answering(b"nonsense\r\n\r\n") as (address, heads):
        url = gateway(upstream=f"http://{address}")
        assert (post(url, acting, "/v1/responses").status_code, len(heads)) == (502, 1)
        got = post(url)
    assert (got.headers["x-ukemi-code"], len(heads) > 2) == ("MODEL.NETWORK.CONNECTION", True)


@pytest.fixture
def elsewhere(monkeypatch):
    """A loopback address that refuses connections, and that the gateway takes for another machine's."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("ukemi._gateway.routing.is_loopback", lambda _: False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed.getsockname()[1]}"


@pytest.mark.parametrize(("variable", "form"), [("HTTP_PROXY", "http://me:word@{}"), ("all_proxy", "{}")])
def test_an_outbound_proxy_is_used_unless_excepted(variable, form, elsewhere, gateway, monkeypatch, clock):
    with answering(OK) as (proxy, heads):
        monkeypatch.setenv(variable, form.format(proxy))
        assert post(gateway(upstream=f"http://{elsewhere}")).content == ANSWER
        monkeypatch.setenv("NO_PROXY", elsewhere)
        assert post(gateway(upstream=f"http://{elsewhere}")).status_code == 502
    [head] = heads
    assert head.startswith(f"POST http://{elsewhere}/v1/chat/completions ")
    assert ("Proxy-Authorization: Basic" in head) == ("@" in form)


@pytest.mark.parametrize("refusal", [b"403 Forbidden", b"407 Proxy Authentication Required"])
def test_a_proxys_refusal_is_not_taken_for_a_bad_key(refusal, elsewhere, gateway, monkeypatch, clock):
    with answering(b"HTTP/1.1 %b\r\ncontent-length: 0\r\n\r\n" % refusal) as (proxy, heads):
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:a-password@{proxy}")
        got = post(gateway({"base_url": f"https://{elsewhere}"}))
    assert (got.status_code, got.headers["x-ukemi-code"]) == (502, "MODEL.NETWORK.CONNECTION")
    assert "proxy refused" in got.text
    assert "a-password" not in got.text
    assert "key-of" not in str(heads)


def test_a_socks_proxy_stops_start_up(elsewhere, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://{elsewhere}")
    with pytest.raises(SettingsError, match="ALL_PROXY"):
        choose_routing(f"https://{elsewhere}")


@pytest.mark.slow
def test_https_needs_a_certificate_that_is_trusted(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    making = ["req", "-x509", "-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [program("openssl"), *making, "-newkey", "rsa:2048", "-keyout", key, "-out", certificate], check=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with answering(OK, tls) as (address, heads):
        with command(tmp_path, "--upstream", f"https://{address}") as process:
            refused = post(process.url)
        assert (refused.status_code, heads) == (502, [])
        assert "certificate" in refused.text
        with command(tmp_path, "--upstream", f"https://{address}", SSL_CERT_FILE=str(certificate)) as process:
            assert post(process.url).content == ANSWER
