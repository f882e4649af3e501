"""The report's page in headless Chromium."""

import json
import os

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import asrdata
from tests.helpers import row, write_audio, write_rows
from tests.reports.browser import resize_page, start_browser

pytestmark = pytest.mark.xdist_group("browser")

MARKUP = "</td></script><img src=x onerror=\"document.title='run'\"><style>*{display:none}</style>"
VISIBLE_ROWS = "[...document.querySelectorAll('#rows tbody tr')].filter(r => r.checkVisibility())"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    write_audio(folder / "a.wav", 12.0)
    rows = [row("a.wav", 1 + n / 100, "plain words", offset=n / 10) for n in range(60)]
    rows[1].update(duration=2.0, text="")
    rows[8].update(duration=9.0, text=f"{MARKUP}\x07 \u202e{'unbroken' * 30}")
    rows[9].update(duration=10.5, text="Ünïcode 你好世界\x07 " * 6)
    rows[19].update(audio_filepath=f"{MARKUP}.wav", duration=1200.0)
    rows[29] = f'{{"text": "{MARKUP}'
    manifest = write_rows(folder / f"it's <b>{'long' * 20}.json", rows)
    return asrdata.report(manifest, output=folder / "r.html", sampler={"batch_size": 8}, listen=3)


@pytest.fixture(scope="module")
def browser():
    try:
        started = start_browser()
    except FileNotFoundError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    with started:
        yield started


@pytest.fixture
def page(browser, report):
    """The open page. Whatever a test does there, it must log nothing and request nothing."""
    address = f"file://{report.output}"
    browser.get("about:blank")
    browser.get_log("performance")
    resize_page(browser, 1200)
    browser.get(address)
    wait_for(browser, "#rows th button")
    yield browser
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = [each["params"] for each in events if each["method"] == "Network.requestWillBeSent"]
    addresses = {each["request"]["url"] for each in requests}
    assert {each for each in addresses if not each.startswith("data:")} == {address}


def find(page, selector):
    return page.find_element("css selector", selector)


def wait_for(page, selector):
    """Wait for a whole page with this element. On a busy machine, `get` may return before that."""
    is_ready = "return document.readyState == 'complete' && !!document.querySelector(arguments[0])"
    WebDriverWait(page, 60, 0.02).until(lambda _: page.execute_script(is_ready, selector))


def read_column(page, number):
    return page.execute_script(f"return {VISIBLE_ROWS}.map(r => r.cells[{number}].innerText)")


def list_lines(page):
    return [int(place.rpartition(":")[2]) for place in read_column(page, 0)]


def test_rows_sort_by_number_both_ways_with_blanks_last(page):
    assert list_lines(page)[:2] == [20, 30]  # the errors
    find(page, "#rows th:nth-child(2) button").click()
    descending = read_column(page, 1)
    assert descending[:4] == ["1,200.00", "10.50", "9.00", "2.00"]
    assert descending[-1] == ""
    find(page, "#rows th:nth-child(2) button").click()
    assert read_column(page, 1) == [*reversed(descending[:-1]), ""]
    find(page, "#rows th:nth-child(1) button").click()
    assert list_lines(page) == sorted(list_lines(page))


def test_rows_are_filtered_by_text_and_kind_and_a_link_finds_a_hidden_row(page):
    count = len(list_lines(page))
    Select(find(page, "#kind")).select_by_value("control_codes")
    assert sorted(list_lines(page)) == [9, 10]
    find(page, "#search").send_keys("ünïcode 你好")
    assert list_lines(page) == [10]
    assert find(page, "#shown").text == f"1 of {count} rows"
    find(page, ".blamed a").click()
    wait_for(page, "tr:target")
    assert find(page, "tr:target").is_displayed()
    assert len(list_lines(page)) == count
    find(page, "#audible").click()
    assert len(list_lines(page)) == 3


def test_a_clip_plays_for_as_long_as_its_row_lasts(page):
    find(page, "h1").click()  # A page may play only after a click.
    seconds, stated = page.execute_async_script(
        """
        const done = arguments[0], clip = document.querySelector("audio");
        Object.assign(clip, {muted: true, playbackRate: 16, onerror: () => done([-1, 0])});
        const stated = Number(clip.closest("tr").cells[1].innerText);
        clip.onended = () => done([clip.currentTime, stated]);
        clip.play().catch((error) => done([error.message, stated]));
        """
    )
    assert seconds == pytest.approx(stated, abs=0.2)


def test_the_button_copies_the_fix_as_it_is(page, report):
    button = find(page, ".fix button")
    # The button answers for only two seconds, which a busy machine could miss.
    page.execute_script(
        """
        const button = arguments[0];
        const keepAnswer = () => (button.dataset.answer ??= button.textContent);
        new MutationObserver(keepAnswer).observe(button, {childList: true});
        """,
        button,
    )
    button.click()
    wait_for(page, "[data-answer]")
    assert button.get_attribute("data-answer") == "Copied"
    find(page, "#search").send_keys(Keys.CONTROL, "v")
    fix = next(cause.fix for cause in report.causes if cause.fix)
    assert "<b>" in fix
    assert find(page, "#search").get_property("value") == fix


def test_hostile_text_is_shown_and_no_other_script_may_run(page):
    texts = read_column(page, 3)
    assert sum(MARKUP in text for text in texts) == 2, texts
    assert page.find_elements("css selector", "img, body style") == []
    page.execute_script(
        """
        const script = document.createElement("script");
        script.text = "document.title = 'run'";
        document.body.append(script);
        """
    )
    assert page.title.startswith("asrdata report: ")
    (refusal,) = page.get_log("browser")
    assert "Content Security Policy" in refusal["message"]


def test_the_page_fits_a_phone_and_prints_every_row(page):
    resize_page(page, 360)
    assert page.execute_script("return document.documentElement.scrollWidth") == 360
    resize_page(page, 1200, 300)
    hidden_pixels = "const box = arguments[0]; return box.scrollHeight - box.clientHeight"
    assert page.execute_script(hidden_pixels, find(page, ".tall")) > 0
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    try:
        assert page.execute_script(hidden_pixels, find(page, ".tall")) == 0
        assert not find(page, "#search").is_displayed()
    finally:
        page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})


def test_without_its_script_the_page_has_every_row_and_no_dead_control(page):
    lines = list_lines(page)
    page.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        page.refresh()
        wait_for(page, ".controls[hidden] ~ * #rows")
    finally:
        page.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
    assert list_lines(page) == lines
    controls = page.find_elements("css selector", "button, input, select")
    assert len(controls) > 3
    assert not any(control.is_displayed() for control in controls)
