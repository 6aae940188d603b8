import pytest

from trimtab_shared.hcl import HclError, job_scope, parse

CLEAN = 'a = "caf\u00e9"\nb "x" {\n  c = <<-E\n    one\n      two\n    E\n}\n'


def read(data, **options):
    def contents(body):
        values = {name: each.value(job_scope()) for name, each in body.attributes.items()}
        return values | {(b.type, *b.labels): contents(b.body) for b in body.blocks}

    return contents(parse(data, "t.hcl", **options))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(" = ", "\t=\t"),
        CLEAN.replace("\u00e9", "e\u0301"),
        "# \u201cquoted\u201d\n/* a\nb */ " + CLEAN + "// end",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(text):
    assert read(text.encode()) == {"a": "caf\u00e9", ("b", "x"): {"c": "one\n  two\n"}}


@pytest.mark.parametrize(
    ("data", "place", "cause"),
    [
        ("a = \u201cx\u201d", "1:5", "curly quote"),
        ('a = "x\u201d\n', "1:5", "curly quote"),
        ("{\u201ca\u201d: 1}", "1:2", "curly quote"),
        ("a = 'x'", "1:5", "double quotes"),
        ("a =\u00a01", "1:4", "no-break space"),
        (CLEAN.encode("cp1252"), "1:9", "not UTF-8"),
        (CLEAN.encode("utf-16"), "1:1", "UTF-16"),
        (CLEAN.encode("utf-16-be"), "1:1", "UTF-16"),
        ("a = 30s", "1:7", "duration goes in quotes"),
        ("a = 1\na = 2", "2:1", "already set, on line 1"),
        ("a = 1 b = 2", "1:7", "a line of its own"),
        ("\nb {\n  a = 1\n", "2:1", "never closed"),
        ("a = <<E\nx\n", "1:5", "never ends"),
        ("a = <<E\n${A:-b}\nE", "2:4", 'write "$${"'),
        (r'a = "C:\data"', "1:8", "not a valid escape"),
        ('a = "%{ if true }"', "1:6", "no %{ endif }"),
        ('"a.b" = 1', "1:1", "as a map"),
        ("/* a", "1:1", "never closed"),
        ('a = uper("x")', "1:5", 'did you mean "upper"'),
        ("a = upper()", "1:5", "number of arguments"),
        ("a = {port = 1}.prot", "1:16", 'did you mean "port"'),
        ('{"a": 1,}', "1:9", "expected a key"),
    ],
)
def test_a_mistake_names_its_cause_and_its_place(data, place, cause):
    with pytest.raises(HclError) as caught:
        read(data)
    assert str(caught.value).startswith(f"t.hcl:{place}: ")
    assert cause in caught.value.message


def test_an_error_shows_the_line_and_the_nearest_key():
    with pytest.raises(HclError) as caught:
        parse("\n\tregoin = 1\n", "t.hcl").check_names({"region", "name"})
    assert str(caught.value).splitlines() == [
        't.hcl:2:2: unknown key "regoin"; did you mean "region"?',
        "  \tregoin = 1",
        "  \t^",
    ]


@pytest.mark.parametrize(
    "text",
    [
        'plugin "a" { n = 1 }\nplugin b { n = 2 }',
        "plugin {\n a { n = 1 }\n b { n = 2 }\n}",
        "plugin = { a = { n = 1 }, b = { n = 2 } }",
        '{"plugin": [{"a": {"n": 1}}, {"b": [{"n": 2}]}]}',
        '{"//": "note", "plugin": {"a": {"n": 1}}, "plugin": {"b": {"n": 2}}}',
    ],
)
def test_blocks_are_found_in_every_spelling(text):
    blocks = parse(text, "t").blocks_named("plugin", labels=1)
    found = [(block.labels, block.body.attributes["n"].value()) for block in blocks]
    assert found == [(("a",), 1), (("b",), 2)]


def test_lenient_reading_takes_what_hcl_1_allowed():
    assert read('m { "a.b" = 1, c.d = 2 e = 3 }', lenient=True) == {
        ("m",): {"a.b": 1, "c.d": 2, "e": 3}
    }
