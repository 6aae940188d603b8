"""The rules for the blocks `identity`, `vault` and `secret`."""

import msgspec
import pytest

from tests.unit.jobspec.samples import checked
from trimtab_shared.jobspec import JobError
from trimtab_shared.model.task import Task

NAMED = 'identity { name = "a"; aud = ["b"]; ttl = "1h"; %s }'
VARIABLE = 'secret "s" { provider = "nomad"; path = "p"; %s }'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('identity { name = "../a"; aud = ["b"]; file = true }', "letters, digits"),
        ('identity { name = "a"; file = true }', "aud is required"),
        ('identity { file = true; ttl = "1s" }', "at least 2s"),
        (NAMED % "file = true" + ";" + NAMED % "file = true", 'already a token named "a"'),
        (NAMED % 'file = true; filepath = "../../a"', "leads outside"),
        (NAMED % 'env = true; filepath = "local/a"', "needs file = true"),
        (NAMED % 'file = true; change_mode = "signal"', "needs a change_signal"),
        ('vault { change_mode = "script" }', "change_mode must be one of"),
        ('vault { cluster = "other" }', "one Vault"),
        ('vault { namespace = "a\\nb" }', "printable"),
        ('secret "s" { provider = "vault"; path = "p" }', "needs a vault block"),
        ('secret "s" { provider = "aws"; path = "p" }', "provider must be one of"),
        ('secret "s" { provider = "nomad" }', "path is required"),
        (VARIABLE % 'config { namespace = "other" }', "its own namespace"),
        (VARIABLE % 'config { engine = "kv_v2" }', 'unknown key "engine"'),
        (VARIABLE % "" + '; env { A = "${secret.t.key}" }', 'there is no secret "t"'),
        ('template { data = "{{ pkiCert `a` }}"; destination = "a" }', "needs a vault block"),
    ],
)
def test_a_block_is_refused_with_its_cause(text, cause):
    with pytest.raises(JobError, match=cause):
        checked(task=text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (NAMED % "", "no effect without env"),
        (NAMED % "env = true", "in the environment expires"),
        ('identity { name = "a"; aud = ["b"]; file = true }', "without a ttl"),
        ('vault { policies = ["a"] }', "the policies of its role"),
    ],
)
def test_a_doubtful_block_gets_a_warning(text, cause):
    (warning,) = checked(task=text).warnings
    assert cause in warning


def test_the_innermost_vault_block_wins():
    job = checked(job='vault { role = "outer" }', group='vault { role = "inner" }').job
    assert job.groups[0].tasks[0].vault.role == "inner"


def test_an_identity_that_the_last_release_stored_decodes_and_asks_for_nothing():
    stored = {"Name": "t", "Identities": [{"Name": "other", "Audience": ["a"], "Env": False}]}
    task = msgspec.msgpack.decode(msgspec.msgpack.encode(stored), type=Task)
    assert (task.identities[0].audience, task.needs_credentials) == (("a",), False)
