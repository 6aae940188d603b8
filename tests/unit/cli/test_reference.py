import pytest

from scripts import reference


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_is_up_to_date(name):
    current = (reference.DOCS / name).read_text() == reference.PAGES[name]()
    assert current, f"docs/{name} is out of date: run `python scripts/reference.py`"
