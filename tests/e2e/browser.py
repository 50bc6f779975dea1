"""The status page in Chromium."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, Page, Route, expect, sync_playwright
from processes import PATIENCE_SECONDS


@contextmanager
def chromium() -> Iterator[Browser]:
    path = os.environ.get("LAZARET_TEST_CHROMIUM")
    assert path, "there is no Chromium: see docs/testing.md"
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, timeout=PATIENCE_SECONDS * 1000)
        yield browser
        browser.close()


@contextmanager
def tab(browser: Browser, url: str, **options: Any) -> Iterator[Page]:
    """Fails at the end if a script threw, broke the page's policy or called on another site."""
    page = browser.new_page(base_url=url, **options)
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    wrongs: list[str] = []
    page.on("pageerror", lambda error: wrongs.append(str(error.stack)))
    page.on("console", lambda it: wrongs.append(it.text) if "Policy" in it.text else None)
    page.on("request", lambda it: None if it.url.startswith(url) else wrongs.append(it.url))
    try:
        yield page
    finally:
        page.unroute_all(behavior="ignoreErrors")
        page.close()
        assert wrongs == []


def rewrite(page: Page, path: str, change: Callable[[Any], Any]) -> None:
    """Changes the coordinator's real answers on their way to the page."""

    def relay(route: Route) -> None:
        route.fulfill(json=change(route.fetch().json()))

    page.route(f"**/admin/v1/{path}", relay)


def overflows(page: Page) -> bool:
    return bool(page.evaluate("() => document.documentElement.scrollWidth > innerWidth"))
