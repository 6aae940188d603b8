"""Finding and pressing things on the page as a person would, by their names."""

from playwright.sync_api import expect

PATIENCE_MS = 45_000
WINDOW = {"width": 1360, "height": 900}
PHONE = {"width": 390, "height": 800}
MARKUP = "<img src=x onerror=alert(1)><b>&amp;"
SIMULATED = 'datacenters = ["dc1", "dc2"]'
REAL = 'datacenters = ["real"]'


def card(page, name):
    return page.get_by_role("region", name=name, exact=True)


def rows(page, name):
    return card(page, name).locator("tbody tr")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("main").get_by_role("link", name=name, exact=True).click()


def dialog(page):
    return page.get_by_role("dialog")


def confirm(page, verb, *previewed):
    """Confirms the open dialog once it shows these texts, and waits for it to close."""
    for text in previewed:
        expect(dialog(page)).to_contain_text(text)
    press(dialog(page), verb)
    expect(dialog(page)).to_be_hidden()
