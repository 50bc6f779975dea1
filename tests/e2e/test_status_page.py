"""The status page, in Chromium, on real fleets."""

import re
import signal
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest
from browser import chromium, overflows, rewrite, tab
from fleet import ANSWER_TOKENS, Fleet
from playwright.sync_api import Browser, Locator, Page, expect
from processes import Launcher, eventually, tiny_model

KERNEL = "decode_split"
MARKUP = "<img src=x onerror=alert(1)><b id=injected>\u202e"
SHOWN = MARKUP.replace("\u202e", "\ufffd")
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def fleet(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Fleet]:
    """Node a has had an incident, and a rollout is held at its first stage, on a."""
    with (
        closing(Launcher(tmp_path_factory.mktemp("fleet"))) as lazaret,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("LAZARET_TEST_CLOCK", "1")
        fleet = Fleet(lazaret, "ab", node_options=("--label", "rack=1"), context=256)
        fleet.command("drill", "a", "nan", "--kernel", KERNEL)
        eventually(lambda: fleet.ask([10, 11, 12]).is_whole() and fleet.get("incidents"))
        fleet.verdict_on("a")
        fleet.wait_until_healthy()
        fleet.command("rollout", "start", "rope_store=off", "--sample", "64", "--soak", "100000")
        eventually(lambda: fleet.get("rollouts")[0]["tracks"][0]["gate"] == "soak")
        yield fleet


@pytest.fixture
def page(browser: Browser, fleet: Fleet) -> Iterator[Page]:
    with tab(browser, fleet.coordinator.url) as page:
        yield page


def row(page: Page, name: str) -> Locator:
    return page.locator("#nodes tbody").filter(has=page.get_by_text(name, exact=True))


def press(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).press("Enter")


def test_chromium_shows_the_fleet_with_its_past(page: Page, fleet: Fleet) -> None:
    assert fleet.ask([20, 21]).is_whole()
    steps = lambda: fleet.get("traffic")["recent"]["steps"]  # noqa: E731
    eventually(lambda: sum(step["tokens"] for step in steps()) >= 2 * ANSWER_TOKENS)
    assert "default-src 'none'" in page.goto("/").headers["content-security-policy"]

    expect(page.locator("h1:visible")).to_have_text("All 2 nodes are serving")
    device = fleet.node("b")["device"]["name"]
    expect(row(page, "b")).to_contain_text(re.compile(f"rack=1.*healthy{re.escape(device)}.*iB of"))
    expect(page.locator("#models")).to_contain_text("2 of 2")
    for chart in page.locator(".chart").all():
        expect(chart).not_to_contain_text("No requests")
        expect(chart.locator(".line:not(.faint)")).to_have_attribute("d", re.compile(r"^M\d"))

    incident = fleet.get(f"incidents/{fleet.verdict_on('a')['id']}")
    moments = [moment["what"] for moment in incident["timeline"]]
    expect(page.locator("#incidents .timeline span")).to_have_text(moments)
    expect(page.locator("#incidents")).to_contain_text(incident["remedy"])

    page.get_by_role("gridcell", name=f"{KERNEL} is on on b").focus()
    page.keyboard.press("ArrowLeft")
    reason = f"{KERNEL} is off on a: blamed in incident {incident['id']}"
    expect(page.locator(".readout")).to_contain_text(reason)


def test_chromium_shows_text_from_nodes_models_and_users_as_text(page: Page, fleet: Fleet) -> None:
    def spoil(value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {key: spoil(it, key) for key, it in value.items()}
        if isinstance(value, list):
            return [spoil(it, name) for it in value]
        return value + MARKUP if isinstance(value, str) and name != "id" else value

    for path in ("nodes", "models", "rollouts", "incidents", "incidents/*"):
        rewrite(page, path, spoil)
    said = f'data: {{"choices": [{{"delta": {{"content": "{MARKUP}"}}}}]}}\n\ndata: [DONE]\n\n'
    page.route("**/v1/chat/completions", lambda route: route.fulfill(body=said))
    page.set_viewport_size(PHONE)
    page.goto("/")
    page.get_by_label("Message").fill(MARKUP)
    press(page, "Send")
    expect(page.locator(".turn p")).to_have_text([SHOWN, SHOWN])
    for part in ("#summary", "#nodes", "#models", "#kernels", "#rollouts", "#incidents .timeline"):
        expect(page.locator(part)).to_contain_text(SHOWN)
    assert page.locator("main img, #injected").count() == 0 and not overflows(page)


def test_chromium_keeps_fifty_nodes_readable_on_any_screen(page: Page) -> None:
    def fifty(nodes: Any) -> Any:
        states = {7: "lost", 30: "quarantined"}
        return [
            nodes[1] | {"name": f"gpu-{n}", "state": states.get(n, "healthy")} for n in range(50)
        ]

    rewrite(page, "nodes", fifty)
    page.goto("/")
    expect(page.locator("#summary")).to_contain_text("48 of 50 nodes are servinggpu-7 is lost.")
    names = page.locator("#nodes tbody b")
    expect(names).to_have_text([f"gpu-{n}" for n in range(50)])
    assert page.locator(".scroller").evaluate("it => it.scrollWidth <= it.clientWidth")
    for size in (PHONE, {"width": 1000, "height": 700}):
        page.set_viewport_size(size)
        assert not overflows(page)
    press(page, "Not healthy")
    expect(names).to_have_text(["gpu-7", "gpu-30"])
    page.get_by_label("Find nodes").fill("GPU-3")
    expect(names).to_have_text(["gpu-30"])


def test_chromium_chats_with_history(page: Page, fleet: Fleet) -> None:
    sent = []

    def shorten(route: Any) -> None:
        sent.append(route.request.post_data_json)
        route.continue_(post_data=sent[-1] | {"max_tokens": 8, "ignore_eos": True, "seed": 1})

    page.route("**/v1/chat/completions", shorten)
    page.goto("/")
    for turn, question in enumerate(["One", "Two"]):
        page.get_by_label("Message").fill(question)
        page.keyboard.press("Enter")
        expect(page.locator(".answer small").nth(turn)).to_have_text(re.compile("[ab] · 8 tokens"))
        expect(page.get_by_role("button", name="Send")).to_be_visible()
    assert [it["role"] for it in sent[1]["messages"]] == ["user", "assistant", "user"]
    page.get_by_label("Message").fill("long " * 1000)
    page.keyboard.press("Enter")
    expect(page.locator(".answer .bad")).to_contain_text("context")


def test_chromium_drains_releases_and_steers_by_keyboard(page: Page, fleet: Fleet) -> None:
    page.goto("/")
    press(page, "Drain b")
    page.keyboard.press("Escape")
    press(page, "Drain b")
    assert fleet.node("b")["hold"] is None
    press(page, "Drain")
    expect(row(page, "b")).to_contain_text("drained")
    # The button is the same one, so it has kept the focus through every refresh.
    page.keyboard.press("Enter")
    expect(row(page, "b")).to_contain_text("healthy")

    expect(page.locator(".track [aria-current]")).to_have_text(["1 node", "Soak"])
    for verb, state in [("Pause", "paused"), ("Resume", "running"), ("Abort", "rolled back")]:
        press(page, f"{verb} rollout 1")
        if verb == "Abort":
            press(page, "Abort")
        expect(page.locator("#rollouts .pill")).to_have_text(state)
    assert "the status page" in fleet.get("rollouts")[0]["tracks"][0]["reason"]


def test_chromium_shows_an_empty_fleet_and_a_coordinator_that_goes_and_comes(
    browser: Browser, lazaret: Launcher
) -> None:
    fleet = Fleet(lazaret, "")
    with tab(browser, fleet.coordinator.url, color_scheme="dark") as page:
        page.goto("/")
        expect(page.locator("#nodes")).to_contain_text(f"node --join {fleet.coordinator.url}")
        expect(page.get_by_role("button", name="Send")).to_be_disabled()
        expect(page.locator("body")).to_have_css("background-color", "rgb(12, 16, 22)")
        press(page, "Switch between light and dark")
        expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")

        fleet.coordinator.stop(signal.SIGKILL)
        expect(page.locator("#trouble")).to_contain_text("The coordinator is not answering")
        fleet.start_coordinator()
        fleet.start_node("a")
        expect(row(page, "a")).to_contain_text("healthy")
        expect(page.locator("#trouble")).to_be_hidden()


def test_chromium_asks_for_the_admin_key(
    browser: Browser, lazaret: Launcher, tmp_path: Path
) -> None:
    admin, client = "the-admin-key-0123456789", "a-clients-key-0123456789"
    server = lazaret.serve(
        tiny_model(), "--ctx-size", "64", "--admin-key", admin, "--api-key", client
    )
    with tab(browser, server.url) as page:
        page.goto("/")
        for wrong in ("a-guess", client):
            page.get_by_label("Admin key").fill(wrong)
            with page.expect_response("**/admin/v1/nodes"):
                press(page, "Open")
            expect(page.locator("#key-refusal")).to_contain_text("key")
        assert "node-1" not in page.content()
        page.get_by_label("Admin key").fill(admin)
        press(page, "Open")
        page.get_by_label("Message").fill("Hi")
        press(page, "Send")
        expect(page.locator(".answer small")).to_contain_text("node-1 · ")
        page.reload()
        press(page, "Forget key")
        expect(page.get_by_label("Admin key")).to_be_focused()
