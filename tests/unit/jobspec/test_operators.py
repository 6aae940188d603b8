import pytest

from trimtab_shared.operators import holds


@pytest.mark.parametrize(
    ("left", "operand", "right", "expected"),
    [
        ("a", "=", "a", True),
        (None, "=", None, False),
        (None, "!=", "a", True),
        ("", "is_set", "", True),
        (None, "is_not_set", "", True),
        ("9", "<", "10", True),
        ("1.5", ">=", "1.50", True),
        ("9a", "<", "10a", False),
        (None, "<", "1", False),
        ("linux-6", "regexp", r"x-\d", True),
        ("a", "regexp", "(", False),
        ("a, b,c", "set_contains", "c,a", True),
        ("a,b", "set_contains_all", "a,z", False),
        ("a,b", "set_contains_any", "a,z", True),
        ("1.10.0", "version", ">= 1.9, < 2", True),
        ("v1.2", "version", "1.2.0", True),
        ("1.9", "version", "~> 1.2", True),
        ("1.3.0", "version", "~> 1.2.3", False),
        ("1.3.0-beta1", "version", ">= 0.6.1", False),
        ("1.3.0-beta1", "semver", ">= 0.6.1", True),
        ("1.3.0-beta.10", "semver", "> 1.3.0-beta.9, < 1.3.0", True),
        ("1.3.0+ent", "semver", "= 1.3.0", True),
        ("unknown", "version", "> 1", False),
    ],
)
def test_holds(left, operand, right, expected):
    assert holds(operand, left, right) is expected
