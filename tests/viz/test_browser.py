"""The stepping page in Chromium and Firefox, on a phone and on a projector."""

import os
import shutil

import pytest

import tinygrad_xor as tx
from tests.viz.helpers import ScalarNet, xor_graph, xor_of_values

pytestmark = pytest.mark.browser

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run "
    "--disable-background-networking --disable-component-update --disable-sync"
)
PHONE, PROJECTOR = (390, 780), (1920, 1080)


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    from selenium import webdriver

    if request.param == "chromium":
        options, start = webdriver.ChromeOptions(), webdriver.Chrome
        service = webdriver.ChromeService(shutil.which("chromedriver"))
        options.binary_location = shutil.which("chromium")
        options.arguments.extend(FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0))
    else:
        options, start = webdriver.FirefoxOptions(), webdriver.Firefox
        service = webdriver.FirefoxService(shutil.which("geckodriver"))
        options.binary_location = shutil.which("firefox-esr") or shutil.which("firefox")
        options.add_argument("-headless")
    with start(options, service) as driver:
        driver.set_window_size(2000, 1300)
        yield driver


class Page:
    """The page in a frame, which unlike a window can be as narrow as a phone."""

    def __init__(self, browser, drawing, folder, size=PROJECTOR):
        self.browser = browser
        drawing.steps().save(folder / "steps.html")
        (folder / "frame.html").write_text('<body style="margin:0"><iframe src="steps.html">')
        browser.switch_to.default_content()
        browser.get((folder / "frame.html").as_uri())
        self.resize(size)

    def resize(self, size):
        self.browser.switch_to.default_content()
        style = "border: 0; width: {}px; height: {}px".format(*size)
        self.run(f"document.querySelector('iframe').style = '{style}'")
        self.browser.switch_to.frame(0)
        settle = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        self.browser.execute_async_script(settle)

    def run(self, script):
        return self.browser.execute_script(script)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def press(self, *keys):
        from selenium.webdriver import Keys

        self.find("#overview").send_keys(*(getattr(Keys, key) for key in keys))

    def pick(self, name):
        path = f"//option[starts-with(concat(., ' '), '{name} ')]"
        self.browser.find_element("xpath", path).click()

    def box(self, selector):
        return self.run(
            f"return document.querySelector('{selector}').getBoundingClientRect().toJSON()"
        )

    def is_inside(self, inner, outer):
        a, b = self.box(inner), self.box(outer)
        across, down = (a["left"] + a["right"]) / 2, (a["top"] + a["bottom"]) / 2
        return b["left"] < across < b["right"] and b["top"] < down < b["bottom"]

    def shown(self, part):
        cells = f"[...document.querySelectorAll('.view:not([hidden]) [id$={part}] text')]"
        return self.run(
            f"return {cells}.filter(x => getComputedStyle(x).visibility != 'hidden').length"
        )

    title = property(lambda self: self.find("section.now h2").text)
    text = property(lambda self: " ".join(self.find("section.now").text.split()))


def test_stepping(browser, tmp_path):
    graph = xor_graph()
    graph["H"].named("<i>H</i>")
    page = Page(browser, tx.draw(graph["L"], names=graph), tmp_path)
    assert (page.title, page.shown("grad")) == ("t1 = X @ V", 0)
    assert not page.find("#back").is_enabled()
    values = page.shown("value")
    page.find("#next").click()
    assert (page.title, page.shown("value")) == ("<i>H</i> = sigmoid(t1)", values + 16)
    page.find("#turn").click()
    assert (page.title, page.shown("grad")) == ("∂L/∂L", 1)
    page.press("ARROW_RIGHT", "PAGE_DOWN")
    assert (page.title, page.shown("grad")) == ("∂L/∂U", 1 + 4 + 4)
    delta = page.find("section.now figure:last-child table").text.split()
    assert [*map(float, delta)] == pytest.approx((graph["Y"].numpy() - graph["T"]).ravel(), 1e-3)
    page.press("PAGE_UP")
    assert page.title == "∂L/∂Y"
    page.press("END")
    assert page.title == "∂L/∂V" and not page.find("#next").is_enabled()
    page.press("HOME")
    assert page.title == "t1 = X @ V"
    assert page.run("return performance.getEntriesByType('resource').length") == 0


def test_every_weight_of_a_network_can_be_reached(browser, tmp_path):
    net = ScalarNet([2, 4, 4, 1])
    loss = xor_of_values(net)
    loss.backward()
    page = Page(browser, tx.draw(loss.named("L")), tmp_path)
    for i, weight in enumerate(net.parameters(), start=1):
        page.pick(f"p{i}")
        assert page.title == f"∂L/∂p{i}" and page.text.count("Through") == 4
        assert float(page.find("section.now td").text) == pytest.approx(weight.grad, 1e-3)


def test_opening_boxes_and_clicking_nodes(browser, tmp_path):
    x = [tx.Value(0.5, label="x1"), tx.Value(-1.0, label="x2")]
    page = Page(browser, tx.draw(ScalarNet([2, 4, 4, 1])(x).named("y")), tmp_path)
    steps = page.find("#slider").get_attribute("max")
    page.find("section.now .open").click()
    assert page.title == "t1 = p1 * x1" and "layer 1, neuron 1" in page.find("#trail").text
    page.press(*["ARROW_RIGHT"] * 5)
    assert page.title.endswith("from layer 1, neuron 2")
    page.find(".node.now text").click()  # a second click on a box opens it
    assert page.title == "t6 = p4 * x1"
    page.browser.find_element("xpath", "//*[@id='v2']//*[text()='p5']").click()
    assert page.title == "∂y/∂p5" and "∂t8/∂p5 = x2" in page.text
    page.press("ESCAPE")
    assert page.title == "layer 1, neuron 2"
    assert int(page.find("#slider").get_attribute("max")) == int(steps) + 5 + 8


@pytest.mark.parametrize(("size", "least"), [(PHONE, 11), (PROJECTOR, 18)])
def test_layout(browser, tmp_path, size, least):
    graph = xor_graph()
    page = Page(browser, tx.draw(graph["L"], names=graph), tmp_path, size)
    assert page.box("#slider")["width"] > 90
    sticking_out = """return [...document.querySelectorAll("nav *, section.now :is(table, p, h2)")]
        .filter(x => x.getBoundingClientRect().right > innerWidth).length"""
    while page.find("#next").is_enabled():
        page.find("#next").click()
        assert page.run(sticking_out) == 0 and page.is_inside(".node.now", "#picture")
    digits = 10 * page.run("return document.querySelector('svg').getScreenCTM().a")
    assert min(digits, page.box("section.now td")["height"]) >= least


def test_scrolling_zooming_and_resizing(browser, tmp_path):
    page = Page(browser, tx.draw(xor_of_values(ScalarNet([2, 4, 4, 1]))), tmp_path, PHONE)
    page.pick("p1")
    assert page.run("panel.scrollTop = 60; return panel.scrollTop") > 50
    page.press("ARROW_LEFT")
    assert page.run("return panel.scrollTop") == 0
    page.press("HOME")
    page.find("#turn").click()
    for size in (PROJECTOR, PHONE):
        page.resize(size)
        assert page.is_inside(".node.now", "#picture")
    width = page.box("#v0")["width"]
    page.find("#larger").click()
    assert page.box("#v0")["width"] == pytest.approx(1.25 * width, 0.01) and width > PHONE[0]
    page.find("#overview").click()
    whole, room = page.box("#v0"), page.box("#picture")
    assert whole["width"] <= room["width"] and whole["height"] <= room["height"]
