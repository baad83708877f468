"""The playground loses no edit. These pages start no Python."""

import pytest
from playwright.sync_api import expect

from tests.pages.visitor import PATIENCE, Visitor
from tools.site import playground
from tools.web import browsers
from tools.web.server import serve

DEAF = 'addEventListener("storage", (event) => event.stopImmediatePropagation())'
"""As a tab is while it is frozen."""
FULL = 'Storage.prototype.setItem = () => { throw new DOMException("full", "QuotaExceededError"); }; 0'
BLOCKED = 'Object.defineProperty(window, "localStorage", { get() { throw new DOMException("no", "SecurityError"); } })'
ASKS_BEFORE_LEAVING = '!dispatchEvent(new Event("beforeunload", { cancelable: true }))'


@pytest.fixture(scope="module")
def url(playwright, tmp_path_factory):
    expect.set_options(timeout=PATIENCE)
    with serve({"/": playground.build(tmp_path_factory.mktemp("playground"))}) as root:
        yield root
    expect.set_options(timeout=None)


@pytest.fixture(scope="module")
def chromium(playwright):
    """One with no GPU, which opens pages sooner."""
    with browsers.chromium(playwright, ["--disable-gpu"]) as browser:
        yield browser


@pytest.fixture
def open_tab(chromium, url):
    """Opens another tab of one browser, at the example "edges"."""
    tabs = []

    def opened(prelude=""):
        tabs.append(tab := Visitor(context, "about:blank"))
        tab.page.add_init_script(prelude)
        tab.page.goto(f"{url}#edges")
        tab.code.wait_for()
        return tab

    with chromium.new_context() as context:
        context.route("**/worker.js", lambda route: route.abort())
        yield opened
    assert [error for tab in tabs for error in tab.errors] == []


def earlier_edits(tab):
    """Their texts. The last stays open."""
    texts = []
    for name in tab.page.locator("optgroup option").evaluate_all("options => options.map(option => option.value)"):
        tab.choose(name)
        texts.append(tab.code.text_content())
    return texts


def test_edits_survive_switching_links_and_reloading(open_tab, url):
    tab = open_tab()
    tab.type("mine = 1")
    tab.choose("julia")
    expect(tab.code).to_contain_text("Animate a Julia set")
    tab.type("mine = 2")
    tab.page.goto(f"{url}#edges@1")  # another browser's earlier edit
    expect(tab.code).to_have_text("mine = 1")
    tab.page.reload()
    expect(tab.code).to_have_text("mine = 1")
    assert tab.page.text_content("#example option:checked").endswith("(edited)")
    tab.choose("julia")
    expect(tab.code).to_have_text("mine = 2")
    assert not tab.page.evaluate(ASKS_BEFORE_LEAVING)


def test_reset_sets_the_edit_aside_until_it_is_deleted(open_tab):
    tab = open_tab()
    tab.type("mine = 1")
    tab.click("Reset")
    expect(tab.code).to_contain_text("Sobel")
    assert "Your edit is kept" in tab.page.text_content("#remark")
    tab.page.keyboard.press("ControlOrMeta+z")
    expect(tab.code).to_have_text("mine = 1")
    tab.click("Reset")
    tab.type("mine = 2")
    tab.click("Reset")
    tab.page.reload()
    expect(tab.code).to_contain_text("Sobel")
    assert earlier_edits(tab) == ["mine = 1", "mine = 2"]
    tab.click("Delete")  # and its question is dismissed
    expect(tab.code).to_have_text("mine = 2")
    tab.page.once("dialog", lambda dialog: dialog.accept())
    tab.click("Delete")
    expect(tab.code).to_contain_text("Sobel")
    assert earlier_edits(open_tab()) == ["mine = 1"]


def test_two_tabs_show_each_others_edits(open_tab):
    older, newer = open_tab(), open_tab()
    older.type("a")
    older.choose("julia")
    expect(newer.code).to_have_text("a")
    newer.type("ab")
    newer.choose("julia")
    newer.type("shown")
    expect(older.code).to_have_text("shown")
    older.code.press("ControlOrMeta+z")  # which has nothing of its own to undo
    older.choose("edges")
    older.code.press("End")
    older.code.press("c")
    newer.page.reload()
    expect(newer.code).to_have_text("shown")
    newer.choose("edges")
    expect(newer.code).to_have_text("abc")
    assert earlier_edits(newer) == []


def test_a_tab_that_has_missed_an_edit_sets_it_aside(open_tab):
    older, newer = open_tab(DEAF), open_tab()
    newer.type("theirs")
    older.page.wait_for_function("localStorage.length")
    older.type("mine")
    assert "Another tab's edit is kept" in older.page.text_content("#remark")
    expect(newer.code).to_have_text("mine")
    assert earlier_edits(newer) == ["theirs"]


@pytest.mark.parametrize("fault", [FULL, BLOCKED], ids=["full", "blocked"])
def test_without_storage_the_page_says_so_and_asks_before_an_edit_goes(open_tab, fault):
    tab = open_tab(fault)
    tab.type("mine")
    assert "not being saved" in tab.page.text_content("#remark")
    tab.choose("julia")
    assert tab.page.evaluate(ASKS_BEFORE_LEAVING)
    tab.choose("edges")
    tab.click("Reset")  # and its question is dismissed
    expect(tab.code).to_have_text("mine")
    tab.page.once("dialog", lambda dialog: dialog.accept())
    tab.click("Reset")
    expect(tab.code).to_contain_text("Sobel")
    assert not tab.page.evaluate(ASKS_BEFORE_LEAVING)


def test_an_edit_that_did_not_fit_outlasts_another_tabs_and_is_saved_later(open_tab):
    tab, other = open_tab(), open_tab()
    tab.page.evaluate(f"globalThis.setItem = Storage.prototype.setItem; {FULL}")
    tab.type("mine")
    other.type("theirs")
    tab.page.wait_for_function("localStorage.length")
    tab.page.evaluate("Storage.prototype.setItem = setItem; 0")
    tab.code.press("!")
    expect(other.code).to_have_text("mine!")
    assert earlier_edits(other) == ["theirs"]
