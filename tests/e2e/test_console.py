"""The console in a real browser. With KUBEPLACE_SCREENSHOTS=DIR, what the browser saw is saved there."""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from kubeplace.sandbox.components import reserved_port
from tests.e2e.audits import audit, hosts_of, run_on, workload
from tests.e2e.cluster import until
from tests.manifests import GPU, MILLI, command, node, pod, resource

# Without these, Chromium calls on its maker's servers.
QUIET = "--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"
PATIENCE_MS = 60_000
PHONE = {"width": 390, "height": 800}
HOSTILE = '</textarea>"><img src=x onerror=alert(1)>'
LONG = "a" * 63


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        stop = pytest.fail if os.environ.get("KUBEPLACE_REQUIRE_BROWSER") else pytest.skip
        stop("there is no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


class Tab:
    """A page of the console at `address`, which notes all that no page may do."""

    def __init__(self, browser, address):
        self.address, self.faults = address, []
        self.page = page = browser.new_page(base_url=address)
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", self._note_request)
        page.on("console", self._note_message)
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.main, self.notice = page.get_by_role("main"), page.get_by_role("status")

    def _note_request(self, request):
        if urlsplit(request.url).netloc != urlsplit(self.address).netloc:
            self.faults.append(f"a request to {request.url}")

    def _note_message(self, message):
        """A breach of the Content-Security-Policy comes this way. So does a 401, which is no fault."""
        if not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def sign_in(self, token):
        self.page.get_by_label("Bearer token").fill(token)
        self.page.keyboard.press("Enter")

    def tab_to(self, element):
        for _ in range(40):
            self.page.keyboard.press("Tab")
            if element.evaluate("one => one.matches(':focus-visible')"):
                return
        pytest.fail("the keyboard does not reach it")

    def shows(self, name, *texts):
        """Wait for the texts, and check that a phone would not scroll sideways."""
        for text in texts:
            expect(self.main).to_contain_text(text)
        wide = self.page.viewport_size
        self._save(name)
        self.page.set_viewport_size(PHONE)
        self._save(f"{name}-phone")
        assert self.page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], name
        self.page.set_viewport_size(wide)

    def _save(self, name):
        folder = os.environ.get("KUBEPLACE_SCREENSHOTS")
        if folder:
            self.page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def start_console(cluster, launch):
    """Return the process and the address of a console of the test's own."""
    port, kubeconfig = reserved_port(), cluster.folder.kubeconfig
    process = launch(command("console", f"--port={port}", f"--kubeconfig={kubeconfig}", "--bearer-tokens"))
    address = f"http://127.0.0.1:{port}"

    def listens():
        with suppress(requests.ConnectionError):
            return cluster.http.get(f"{address}/static/live.js", timeout=10).ok

    until(listens)
    return process, address


@pytest.fixture
def endpoints(cluster):
    return json.loads(cluster.folder.endpoints.read_text())


@pytest.fixture
def open_tab(browser):
    tabs = []

    def open_one(address):
        tabs.append(Tab(browser, address))
        return tabs[-1]

    yield open_one
    for tab in tabs:
        tab.page.close()
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def tab(open_tab, endpoints):
    """The administrator's, opened by the link that the sandbox prints."""
    tab = open_tab(endpoints["console"])
    tab.page.goto(f"/?token={endpoints['token']}")
    assert tab.page.url == f"{tab.address}/"
    return tab


def test_each_page_answers_and_keeps_a_users_text_as_text(cluster, tab):
    page, own = tab.page, cluster.namespace
    tab.shows("empty", "No node has a GPU")
    guarantee = [{"resourceClass": "PGPU", "guarantee": 1}]
    cluster.create(resource("PlacementQuota", "vision", namespaces=[own], resources=guarantee))
    cluster.add_nodes(node("a", 2, model="H100", labels={"example.com/rack": "rack-1"}), node(LONG, 1))
    on_a = {"nodeSelector": {"example.com/rack": "rack-1"}}
    cluster.create(pod(LONG, {GPU: 1}, **on_a), pod("share", {MILLI: 300}, **on_a))
    cluster.bound(LONG)
    cluster.bound("share")
    cluster.create(pod("large", {GPU: 4}, annotations={"kubeplace.io/run-time": "1h"}))
    cluster.create(pod("odd", {GPU: 4}, annotations={"kubeplace.io/run-time": HOSTILE}))
    tab.shows("cluster", "43.3% of 3 cards promised", "rack-1 H100", "2 pods waiting")

    page.get_by_role("link", name="a: 1.3 of 2 cards promised").click()
    tab.shows("node", f"{own}/share 30%", f"{own}/{LONG} 100%")
    page.get_by_role("link", name=f"{own}/share").click()
    tab.shows("bound", "It has its cards on a.")
    page.get_by_role("link", name="Queue").click()
    tab.shows("queue", "2 waiting", "Not enough GPUs", f"{own}/{LONG}")
    page.get_by_role("link", name=f"{own}/large").click()
    tab.shows("waiting", f"The smallest fix: ask for {GPU} 1 instead of 4")
    page.get_by_role("link", name="Teams").click()
    tab.shows("teams", "vision")
    expect(page.locator("[data-label=borrowed]")).to_have_text("0.3")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert download.value.path().read_text().startswith("start,quota,namespace,cardHours")

    page.goto(f"/workloads/{own}/odd")
    tab.shows("hostile", "<img src=x")
    expect(page.locator("img")).to_have_count(0)
    page.get_by_role("link", name="Cluster").click()
    page.get_by_role("searchbox").fill(HOSTILE)
    page.keyboard.press("Enter")
    tab.shows("search", f"0 nodes for “{HOSTILE}”")
    expect(page.get_by_role("searchbox")).to_have_value(HOSTILE)

    page.get_by_role("link", name="What if").click()
    for name, manifest, answer in (
        ("fits", json.dumps(pod("new", {MILLI: 500})), "It would fit now."),
        ("waits", json.dumps(pod("new", {GPU: 8})), "It would wait: 1 pod finds no free room"),
        ("mistake", f"kind: [\n{HOSTILE}", "This cannot be tried:"),
    ):
        page.get_by_role("textbox").fill(manifest)
        page.get_by_role("button", name="Where would it go?").click()
        tab.shows(f"what-if-{name}", answer)
        expect(page.get_by_role("textbox")).to_have_value(manifest)
    assert cluster.get("pods", "new") is None


def test_an_update_keeps_the_focus_the_typed_text_and_the_scroll(cluster, tab):
    page = tab.page
    cluster.add_nodes(node("a", 4))
    page.set_viewport_size({"width": 800, "height": 300})
    page.get_by_role("searchbox").press_sequentially("trin")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowLeft")
    cluster.create(pod("first", {GPU: 1}))
    expect(tab.main).to_contain_text("25.0% of 4 cards")
    page.keyboard.type("a")
    expect(page.get_by_role("searchbox")).to_have_value("train")

    link = page.get_by_role("link", name=re.compile("^a: "))
    tab.tab_to(link)
    page.evaluate("scrollTo(0, 150)")
    cluster.create(pod("second", {GPU: 1}))
    expect(link).to_have_accessible_name(re.compile("^a: 2 of 4 cards"))
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") > 100


def test_a_plan_is_approved_by_keyboard_and_followed_to_its_end(cluster, tab):
    page = tab.page
    cluster.add_nodes(node("a", 1), node("b", 1))
    run_on(cluster, "a", workload("web", {GPU: 1}))
    plan = audit(cluster, "drain", "maintenance", providers=["a"])["plan"]
    for name, address in ("Plans", "/plans"), (plan, f"/plans/{plan}"):
        link = page.get_by_role("link", name=name, exact=True)
        tab.tab_to(link)
        page.keyboard.press("Enter")
        page.wait_for_url(address)
        tab.shows(f"plans-{name}", "Recommended")
    expect(page.locator("[data-label=before]")).to_have_text("a gpu-0")
    expect(page.locator("[data-label=after]")).to_have_text("b gpu-0")
    tab.tab_to(page.get_by_role("button", name="Approve, and evict 1 pod"))
    page.keyboard.press("Enter")
    tab.shows("plan-done", "Succeeded")
    assert hosts_of(cluster, "web") == ["b"]


def test_a_tenant_signs_in_and_sees_no_other_tenants_name(cluster, other, endpoints, open_tab):
    cluster.add_nodes(node("a", 2))
    cluster.create(pod("mine", {GPU: 1}))
    other.create(pod("theirs", {GPU: 1}))
    account = f"--serviceaccount={cluster.namespace}:default"
    cluster.kubectl("create", "rolebinding", "view", "--clusterrole=view", account)
    cluster.bound("mine")
    other.bound("theirs")
    tab = open_tab(endpoints["console"])
    tab.page.goto(f"/nodes/a?namespace={cluster.namespace}")
    tab.shows("sign-in", "Sign in")
    tab.sign_in(cluster.kubectl("create", "token", "default"))
    tab.shows("tenant", f"{cluster.namespace}/mine", "another tenant")
    assert "theirs" not in tab.page.content()
    assert other.namespace not in tab.page.content()

    tab.page.get_by_role("button", name="Sign out").click()
    tab.sign_in("wrong")
    expect(tab.page.get_by_role("alert")).to_contain_text("does not know that token")


def test_dark_mode_turns_the_colours_round(tab):
    def brightness(style):
        colour = tab.page.evaluate(f"getComputedStyle(document.body).{style}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    assert brightness("color") < 64 < 192 < brightness("backgroundColor")
    tab.page.emulate_media(color_scheme="dark")
    tab.shows("dark", "Cluster")
    assert brightness("backgroundColor") < 64 < 192 < brightness("color")


def test_a_page_says_when_its_console_has_gone(cluster, endpoints, launch, open_tab):
    cluster.add_nodes(node("a", 2))
    console, address = start_console(cluster, launch)
    tab = open_tab(address)
    tab.page.goto(f"/?token={endpoints['token']}")
    expect(tab.main).to_contain_text("of 2 cards")
    expect(tab.notice).to_be_empty()
    console.terminate()
    expect(tab.notice).to_contain_text("Cut off from the console.")
    tab.shows("gone", "of 2 cards")
