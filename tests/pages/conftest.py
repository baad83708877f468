import pytest
from helpers import missing
from playwright.sync_api import sync_playwright

from webtools import browsers


def require(program):
    """The path of a browser or of Node.js."""
    try:
        return browsers.find(program)
    except browsers.MissingProgram as error:
        missing(error)


@pytest.fixture(scope="module")
def playwright():
    """For one module only, since no other event loop can run in this thread meanwhile."""
    require("chromium")
    require("node")
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="module")
def chromium(playwright):
    with browsers.chromium(playwright) as browser:
        yield browser
