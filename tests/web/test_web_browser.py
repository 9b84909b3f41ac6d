import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from web_helpers import fail, missing
from web_jobs import refuse_tens

from procpool.web import serve

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        missing("the dashboard's page is tested in Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    """The browser's processes come and go by themselves. The other files check the server."""


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, a breach of the policy or a request to another host."""
    problems = []
    with browser.new_context() as context:
        page = context.new_page()
        page.clock.install()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or problems.append(r))
        yield page
    assert problems == []


def expect_count(page, state, count):
    """Brings on the page's next refresh, without the wait."""
    page.clock.fast_forward(60_000)
    expect(page.locator(f"#counts .{state} dd")).to_have_text(str(count))


def test_an_empty_queue_says_so_and_fills_by_itself(page, dashboard, queue):
    page.goto(dashboard.url)
    for words in ["No failures", "No delayed jobs", "No runner is at work", "Nothing in the last"]:
        expect(page.locator("main")).to_contain_text(words)
    queue.enqueue("web_jobs:refuse_tens", 1)
    fail(queue, "no")
    expect_count(page, "failed", 1)
    expect(page.locator("#failed li")).to_contain_text(["web_jobs:refuse('no')"])
    assert page.locator("svg rect.succeeded").evaluate_all(
        "bars => bars.some(bar => bar.getBoundingClientRect().height > 20)"
    )


def test_an_open_traceback_survives_refreshes_even_off_the_list(page, dashboard, queue):
    [id] = fail(queue, "line\n" * 50)
    page.goto(dashboard.url)
    row = page.locator(f"#failed li[data-key='{id}']")
    row.locator("summary").click()
    traceback = row.locator("pre")
    expect(traceback).to_contain_text("raise ValueError(message)")
    traceback.evaluate("pre => { pre.scrollTop = 100; getSelection().selectAllChildren(pre) }")
    for more, total in [("ab", 3), ("cdefghijklm", 14)]:
        fail(queue, *more)
        expect_count(page, "failed", total)
        expect(traceback).to_be_visible()
        assert traceback.evaluate("pre => pre.scrollTop") == 100
        assert "ValueError" in page.evaluate("String(getSelection())")
    row.locator("summary").click()
    page.clock.fast_forward(60_000)
    expect(row).to_have_count(0)
    page.get_by_role("link", name="Older").click()
    expect(row).to_be_visible()


def test_the_buttons(page, dashboard, queue):
    retried, cleared, _, _ = fail(queue, *"abcd")
    delayed = queue.options(delay="1h", id="a/b&c #d").enqueue("web_jobs:refuse", "later")
    page.goto(dashboard.url)
    notice = page.get_by_role("status")
    for label, id, said in [
        ("Retry", retried, "Put back"),
        ("Clear", cleared, "Cleared"),
        ("Cancel", delayed, "Cancelled"),
    ]:
        button = page.get_by_role("button", name=f"{label} job {id}")
        button.click()
        expect(notice).to_have_text(f"{said} 1 job.")
        expect(button).to_have_count(0)
    assert [queue.job(id).state for id in (retried, delayed)] == ["waiting", "cancelled"]

    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Clear all").click()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Retry all").click()
    expect(notice).to_have_text("Put back 2 jobs.")
    fail(queue)
    expect_count(page, "failed", 3)
    page.get_by_role("button", name="Clear all").click()
    expect(notice).to_have_text("Cleared 3 jobs.")
    assert queue.counts()["failed"] == 0


def test_rows_stay_put_under_the_pointer(page, dashboard, queue):
    [id] = fail(queue, "first")
    page.goto(dashboard.url)
    page.get_by_role("button", name=f"Clear job {id}").hover()
    fail(queue, "second")
    expect_count(page, "failed", 2)
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#failed li")).to_contain_text(["second"])
    assert [job.args for job in queue.jobs("failed")] == [["second"]]


def test_job_text_stays_text(page, dashboard, queue):
    markup = "\"'></pre><b id=injected>{{ 1 }}</b>"
    page.goto(dashboard.url)
    queue.options(id=markup, queue=markup).enqueue("web_jobs:refuse", markup)
    queue.options(delay="1h", queue=markup).enqueue("web_jobs:refuse", markup)
    fail(queue)
    for _ in ["as refreshed", "as loaded"]:
        expect_count(page, "failed", 1)
        expect(page.locator("#failed .error")).to_have_text(f"ValueError: {markup}")
        expect(page.locator("#delayed .facts")).to_contain_text(markup)
        expect(page.locator("#injected")).to_have_count(0)
        page.reload()


def test_it_fits_a_narrow_screen_in_light_and_dark(page, dashboard, queue):
    queue.options(delay="1h").enqueue("web_jobs:refuse", "w" * 5000)
    fail(queue, "w" * 5000)
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(dashboard.url)
    page.locator("summary").click()
    backgrounds = set()
    for scheme in ["light", "dark"]:
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_a_live_pool_and_its_end(page, pool):
    with serve(pool) as dashboard:
        page.goto(dashboard.url)
        pool.start()
        list(pool.results(refuse_tens, range(1, 12)))
        expect_count(page, "succeeded", 10)
        expect(page.locator("#runners tbody tr")).to_have_count(2)
        expect(page.locator("#failed button")).to_have_text(["Clear all", "Clear"])
    page.clock.fast_forward(60_000)
    expect(page.get_by_role("alert")).to_contain_text("Not up to date")
    expect(page.locator("#failed li")).to_contain_text(["10 is round"])
