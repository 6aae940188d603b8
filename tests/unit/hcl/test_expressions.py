from pathlib import Path

import bcrypt
import pytest

from trimtab_shared.hcl import HclError, job_scope, parse

CASES = Path(__file__).with_name("expressions.txt").read_text("utf-8").strip().split("\n\n")[1:]


def value_of(expression, base_dir=None):
    return parse(f"x = {expression}", "t.hcl").attributes["x"].value(job_scope(base_dir))


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_an_expression_has_the_value_that_nomad_gives_it(case):
    expression, expected = case.split("\n")
    if expected == "error":
        with pytest.raises(HclError):
            value_of(expression)
    else:
        assert value_of(f"jsonencode({expression})") == expected


@pytest.mark.parametrize(
    ("heredoc", "expected"),
    [
        ('<<E\n  a\\n "b"\nE', '  a\\n "b"\n'),
        ("<<E\nE", ""),
        ("<<E\nEE\n E \n", "EE\n"),
        ("<<-E\n    a\n\n      ${1}\n  E", "a\n\n  1\n"),
        ("<<-E\n  a\n${1}\nE", "  a\n1\n"),
        ("<<E\n%{ for v in [1, 2] ~}\n${v} $${v}\n%{ endfor ~}\nE", "1 ${v}\n2 ${v}\n"),
        ("<<E\n${<<F\na\nF\n}b\nE", "a\nb\n"),
    ],
)
def test_heredocs(heredoc, expected):
    assert value_of(heredoc) == expected


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "a.txt").write_text("hi\n")
    (tmp_path / "b.yml").write_bytes(b"\xff")
    (tmp_path / "sub/c.txt").write_text("")
    return tmp_path


def test_files_are_read_from_the_base_directory(folder):
    assert value_of('file("a.txt")', folder) == "hi\n"
    assert value_of('filebase64("b.yml")', folder) == "/w=="
    assert value_of('[fileexists("a.txt"), fileexists("z")]', folder) == [True, False]
    assert value_of('fileset(".", "*.{txt,yml}")', folder) == ["a.txt", "b.yml"]
    assert value_of('fileset(".", "**/*.txt")', folder) == ["a.txt", "sub/c.txt"]
    for path, cause in [("b.yml", "not UTF-8"), ("z", "no file"), ("sub", "not a regular file")]:
        with pytest.raises(HclError, match=cause):
            value_of(f'file("{path}")', folder)


@pytest.mark.parametrize("name", ["file", "filebase64", "fileexists", "abspath", "pathexpand"])
def test_without_a_base_directory_nothing_looks_at_the_disk(name, folder):
    for call in (f'{name}("{folder}/a.txt")', f'fileset("{folder}", "*")'):
        with pytest.raises(HclError, match="only on the command line"):
            value_of(call)


def test_bcrypt_hashes_the_password():
    assert bcrypt.checkpw(b"secret", value_of('bcrypt("secret", 4)').encode())


def test_rsadecrypt_recovers_the_text(tmp_path):
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import padding, rsa

    key = rsa.generate_private_key(65537, 1024)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    (tmp_path / "key").write_bytes(pem)
    (tmp_path / "data").write_bytes(key.public_key().encrypt(b"hello", padding.PKCS1v15()))
    assert value_of('rsadecrypt(filebase64("data"), file("key"))', tmp_path) == "hello"
