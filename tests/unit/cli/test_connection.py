"""Reaching the server: addresses, tokens, TLS, and error responses."""

import datetime
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

JOBS = "GET /v1/jobs"


def test_a_flag_wins_over_trimtabs_variable_and_that_over_nomads(trimtab, server, monkeypatch):
    server.on(JOBS, [])
    monkeypatch.setenv("NOMAD_TOKEN", "nomad")
    monkeypatch.setenv("NOMAD_NAMESPACE", "a&b")
    trimtab("status")
    monkeypatch.setenv("TRIMTAB_TOKEN", "trimtab")
    trimtab("status")
    trimtab("status", "-token=flag", "-region", "west")
    tokens = [request.headers["X-Nomad-Token"] for request in server.sent(JOBS)]
    assert tokens == ["nomad", "trimtab", "flag"]
    assert server.sent(JOBS)[-1].query == {"namespace": "a&b", "region": "west"}


def test_an_absent_server_is_named(trimtab, free_ports):
    address = f"127.0.0.1:{free_ports[0]}"
    printed = trimtab("job", "status", f"-address={address}", code=1)
    assert f"Cannot reach the server at http://{address}: Connection refused" in printed.err


@pytest.mark.parametrize(
    "address", ["ftp://127.0.0.1", "http://", "http://127.0.0.1:x", "http://["]
)
def test_a_bad_address_is_refused(trimtab, address):
    assert "is not an address" in trimtab("status", "-address", address, code=1).err


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((403, b"Permission denied"), "No token was sent"),
        ((500, b""), "status 500"),
        ((200, b"<html>"), "is not JSON"),
        ((400, b"\x1b[2Jbad"), "\\x1b[2Jbad"),
        ([{"ID": "web"}], "TRIMTAB_DEBUG=1"),
    ],
)
def test_an_error_response_gives_one_message(trimtab, server, answer, message):
    server.on(JOBS, answer)
    assert message in trimtab("job", "status", code=1).err


def test_no_token_is_asked_for_where_none_would_help(trimtab, server):
    server.on(JOBS, (403, b"the path leads into a private directory"))
    assert "token" not in trimtab("job", "status", code=1).err


def test_a_jobs_id_stays_one_path_segment(trimtab, server):
    server.on("GET /v1/job/a%2Fb%20%3F%23%C3%A9", {"ID": "a/b ?#é", "Namespace": "default"})
    assert trimtab("job", "inspect", "-t", "{{.ID}}", "a/b ?#é").out == "a/b ?#é\n"


def test_a_conflict_does_not_print_the_secret(trimtab, server):
    server.on("PUT /v1/var/db", (409, b'{"ModifyIndex": 7, "Items": {"password": "hunter2"}}'))
    message = trimtab("var", "put", "db", "password=new", code=1).err
    assert "-check-index=7" in message
    assert "hunter2" not in message


def write_certificate(path, name):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.DNSName(name)])
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(certificate.public_bytes(pem) + private)
    return str(path)


def test_the_tls_flags(trimtab, server, tmp_path, monkeypatch):
    ours = write_certificate(tmp_path / "authorities" / "server.pem", "server.global.nomad")
    client = write_certificate(tmp_path / "client.pem", "cli.global.nomad")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ours)
    context.load_verify_locations(client)
    context.verify_mode = ssl.CERT_REQUIRED
    accept = server.get_request

    def accept_with_tls():
        connection, peer = accept()
        return context.wrap_socket(connection, server_side=True), peer

    server.get_request = accept_with_tls
    server.on(JOBS, [])
    monkeypatch.setenv("TRIMTAB_ADDR", server.url.replace("http", "https"))
    named, shown = "-tls-server-name=server.global.nomad", f"-client-cert={client}"

    trimtab("status", f"-ca-cert={ours}", named, shown, f"-client-key={client}")
    trimtab("status", f"-ca-path={tmp_path / 'authorities'}", named, shown)
    trimtab("status", "-tls-skip-verify", shown)
    assert "is not trusted" in trimtab("status", named, shown, code=1).err
    assert "mismatch" in trimtab("status", f"-ca-cert={ours}", shown, code=1).err
    assert "require a -client-cert" in trimtab("status", f"-ca-cert={ours}", named, code=1).err
    assert "does not match" in trimtab("status", shown, f"-client-key={ours}", code=1).err
    (tmp_path / "client.pem").write_text("no key")
    assert "without a -client-key" in trimtab("status", shown, code=1).err
    assert "certificate gone.pem" in trimtab("status", "-ca-cert=gone.pem", code=1).err
    assert len(server.sent(JOBS)) == 3


def test_the_servers_are_listed_while_there_is_no_leader(trimtab, server):
    member = {"Name": "a", "Addr": "127.0.0.1", "Port": 4647, "Status": "alive", "Tags": {}}
    server.on("GET /v1/agent/members", {"Members": [member]})
    server.on("GET /v1/status/leader", (503, b"No cluster leader"))
    printed = trimtab("server", "members")
    assert printed.out.splitlines()[1].split()[:5] == ["a", "127.0.0.1", "4647", "alive", "false"]
    assert "No cluster leader" in printed.err
