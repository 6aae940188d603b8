"""A key that forbids or limits something is enforced, or is an error."""

import ssl
from pathlib import Path

import pytest

from tests.support import run_cli
from tests.unit.config.test_loader import load  # noqa: F401
from trimtab_shared.config.loader import ConfigError
from trimtab_shared.tls import dialling


@pytest.mark.parametrize(
    ("text", "restricting", "harmless"),
    [
        ("audit { enabled = %s }", "true", "false"),
        ('keyring "%s" { active = true }', "awskms", "aead"),
        ('telemetry { prefix_filter = ["%snomad.client"] }', "-", "+"),
        ("telemetry { filter_default = %s }", '"false"', "true"),
        ('server { client_introduction { enforcement = "%s" } }', "strict", "warn"),
        ('server { enabled_schedulers = ["service", %s] }', "", '"batch", "system", "sysbatch"'),
        ("server { num_schedulers = %s }", "0", "4"),
        ('{"server": {"search": {"fuzzy_enabled": %s}}}', "false", "true"),
        ("client { node_max_allocs = %s }", "10", "0"),
        ('client { template { %s { min = "1s" } } }', "wait_bounds", "wait"),
        ('client { options = { "fingerprint.denylist" = "%s" } }', "env_aws, cpu", "env_aws,vault"),
        ('client { options { "docker.cleanup.image" = %s } }', "false", "true"),
        ('plugin "docker" { config { disable_log_collection = %s } }', "true", "false"),
    ],
)
def test_a_restriction_that_is_not_enforced_is_an_error(load, text, restricting, harmless):  # noqa: F811
    with pytest.raises(ConfigError, match=r"1\.hcl:1:\d+: trimtab cannot enforce \S+\. Remove it"):
        load(text % restricting)
    (warning,) = load(text % harmless).warnings
    assert warning.endswith("has no effect in trimtab")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('plugin "dokcer" { config { allow_caps = [] } }', 'did you mean "docker"'),
        ('plugin "raw_exec" { config { denied_host_uids = "root" } }', "'root' is not an ID"),
        ('tls { tls_cipher_suites = "TLS_RSA_WITH_AES_128_CBC_SHA" }', "is not an ECDHE suite"),
        ('client { options { "driver.denylst" = "docker" } }', 'did you mean "driver.denylist"'),
    ],
)
def test_a_restriction_with_a_mistake_is_an_error(load, text, message):  # noqa: F811
    with pytest.raises(ConfigError, match=message):
        load(text)


def test_a_servers_certificate_must_name_its_role_by_default(load):  # noqa: F811
    config = load('tls { http = true, cert_file = "a", key_file = "b" }').config
    options = dialling(config, "http")
    assert (options.ssl.check_hostname, options.server_hostname) == (True, "server.global.nomad")


def test_only_the_listed_cipher_suites_are_offered(load):  # noqa: F811
    suites = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305"
    keys = f'http = true\ncert_file = "a"\nkey_file = "b"\ntls_cipher_suites = "{suites}"'
    context = dialling(load(f"tls {{ {keys} }}").config, "http").ssl
    assert context.minimum_version == ssl.TLSVersion.TLSv1_2
    offered = [each["name"] for each in context.get_ciphers() if each["protocol"] != "TLSv1.3"]
    assert offered == ["ECDHE-ECDSA-AES256-GCM-SHA384", "ECDHE-RSA-CHACHA20-POLY1305"]


@pytest.mark.parametrize(
    "command",
    [
        "job validate huge",
        "job validate -var-file=huge small",
        "config validate huge",
        "acl policy apply name huge",
        "var put path key=@huge",
        "server -check -config=tls.hcl",
    ],
)
def test_a_huge_file_is_refused_by_its_size(tmp_path, command):
    with Path(tmp_path, "huge").open("wb") as file:
        file.truncate(3 << 30)
    Path(tmp_path, "small").write_text('job "a" {}')
    Path(tmp_path, "tls.hcl").write_text('tls { http = true, cert_file = "huge", key_file = "a" }')
    result = run_cli(*command.split(), cwd=tmp_path, code=1)
    assert "huge: it is larger than the limit of 8 MiB" in result.stderr
