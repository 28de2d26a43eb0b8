"""The page, in a real browser."""

import os
import re
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from stepwell.debug import page
from stepwell.debug.profiling import KernelTime
from stepwell.driver.job import Job
from tests.debug.models import encoder, layers
from tests.test_cases import ROOT

HOSTILE = '</script><img src=x onerror="document.title=1"><!--$style'
LEVELS = ["Imported", "Primitives", "Kernels", "Tiles", "Loops", "LLVM", "Assembly"]
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1700,1000",
]


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def shown(browser, cli, tmp_path):
    result = cli("explain", layers(tmp_path / "m.onnx", squash=HOSTILE), "-o", "page.html")
    assert result.status == 0, result.err
    browser.get((tmp_path / "page.html").as_uri())
    yield browser
    assert browser.get_log("browser") == []


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def lit(browser, level):
    return "\n".join(texts(browser, f'[data-level="{level}"] .line.lit'))


def click(browser, selector, text):
    next(e for e in browser.find_elements(By.CSS_SELECTOR, selector) if text in e.text).click()


def test_a_node_lights_up_what_it_became_at_every_level(shown):
    assert texts(shown, ".lit") == []
    click(shown, "#graph .node", "CumSum")
    assert "nn.cumulate" in lit(shown, "Imported") and "matmul" not in lit(shown, "Imported")
    assert "tensor.scan" in lit(shown, "Primitives") and "tensor.scan" in lit(shown, "Kernels")
    for level in ("Loops", "LLVM", "Assembly"):
        assert "scan" in lit(shown, level) and "product" not in lit(shown, level)
    assert "running" in texts(shown, "#details")[0]


def test_a_line_of_assembly_lights_up_where_it_came_from(shown):
    click(shown, "#graph .node", "CumSum")
    shown.find_element(By.TAG_NAME, "body").send_keys(Keys.ESCAPE)
    assert texts(shown, ".lit") == []
    click(shown, '[data-level="Assembly"] .line.linked', "kernel.scan")
    assert "CumSum" in texts(shown, "#graph .node.lit text")
    assert "nn.cumulate" in lit(shown, "Imported")


def test_fused_nodes_share_a_box(shown):
    boxes = shown.find_elements(By.CSS_SELECTOR, "#graph .fused")
    assert any("Tanh" in box.text and "CumSum" in box.text for box in boxes)


def test_search_finds_nodes_and_code(shown):
    box = shown.find_element(By.ID, "search")
    box.send_keys("RUNN")
    assert texts(shown, "#matches li") == ["CumSumrunning"]
    box.send_keys(Keys.ENTER)
    assert "nn.cumulate" in lit(shown, "Imported")
    box.send_keys(Keys.ESCAPE)
    box.send_keys("tensor.contract")
    assert texts(shown, '[data-level="Primitives"] output') == ["2 found"]
    assert all("tensor.contract" in line for line in texts(shown, ".line.found"))


def test_a_name_that_is_html_stays_text(shown):
    shown.find_element(By.ID, "search").send_keys("<img", Keys.ENTER)
    assert texts(shown, "#matches li") == ["Tanh" + HOSTILE]
    assert HOSTILE in texts(shown, "#details")[0]
    assert texts(shown, "img") == [] and shown.title == "m.onnx · stepwell"


def test_levels_can_be_hidden(shown):
    assert texts(shown, "main section:not([hidden]) h2 b") == LEVELS
    click(shown, "#levels button", "LLVM")
    assert "LLVM" not in texts(shown, "main section:not([hidden]) h2 b")


def test_a_profile_shows_the_time_of_each_kernel(browser, cli, tmp_path):
    assert cli("explain", layers(tmp_path / "m.onnx"), "--profile", "-o", "page.html").status == 0
    browser.get((tmp_path / "page.html").as_uri())
    assert all(time.endswith(("µs", "ms")) for time in texts(browser, "#times .figure"))
    click(browser, "#times li", "CumSum")
    assert "tensor.scan" in lit(browser, "Kernels")


@pytest.mark.parametrize("name", ["nested_control_flow", "input_is_also_output", "duplicate_outputs"])
def test_unusual_graphs_are_drawn(browser, tmp_path, name):
    job = Job(ROOT / "onnx" / name / "model.onnx")
    (tmp_path / "page.html").write_text(page.explain(job, job.imported(), name), encoding="utf-8")
    browser.get((tmp_path / "page.html").as_uri())
    assert len(texts(browser, "#graph .port")) >= 2 and browser.get_log("browser") == []


def test_a_fused_dump_is_refused(cli, tmp_path):
    assert cli("opt", layers(tmp_path / "m.onnx"), "--until", "fuse", "-o", "fused.ir").status == 0
    result = cli("explain", "fused.ir", "-o", "page.html")
    assert result.status == 1 and "fused already" in result.err


# A model of many layers, in a small window

CALL_MICROSECONDS = 7


@pytest.fixture(scope="module")
def large_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    job = Job(encoder(folder / "encoder.onnx"))
    times = [KernelTime("", None, CALL_MICROSECONDS * 1e-6, 10**6, None)] * 1000
    (folder / "page.html").write_text(page.explain(job, job.imported(), "encoder", times), encoding="utf-8")
    return (folder / "page.html").as_uri()


@pytest.fixture
def large(browser, large_page):
    screen = {"width": 1280, "height": 720, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(large_page)
    yield browser
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert browser.get_log("browser") == []


def one(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector)


def search(browser, text, *keys):
    """The text is pasted, since typing it would search again at each letter."""
    one(browser, "#search").send_keys(Keys.ESCAPE)
    browser.execute_script("arguments[0].focus()", one(browser, "#search"))
    browser.execute_cdp_cmd("Input.insertText", {"text": text})
    if keys:
        one(browser, "#search").send_keys(*keys)


def call_count(browser):
    return int(re.search(r"(\d+) kernels", one(browser, "#summary").text)[1])


def scroll_of(browser, selector):
    return browser.execute_script(
        "return [arguments[0].scrollLeft, arguments[0].scrollTop]", one(browser, selector)
    )


def scroll(browser, selector, left, top):
    """It waits for the page to be drawn."""
    script = "arguments[0].scrollTo(arguments[1], arguments[2]); requestAnimationFrame(arguments[3])"
    browser.execute_async_script(script, one(browser, selector), left, top)


def sticking_out(browser, inner, outer):
    """The text of the elements that do not lie wholly inside the nearest one around them of another kind."""
    return browser.execute_script(
        """return [...document.querySelectorAll(arguments[0])].filter((element) => {
            const [a, b] = [element, element.closest(arguments[1])].map((e) => e.getBoundingClientRect());
            return a.left < b.left || a.right > b.right || a.top < b.top || a.bottom > b.bottom;
        }).map((element) => element.textContent)""",
        inner,
        outer,
    )


def test_a_kernel_lists_only_its_own_source_nodes(large):
    listed = large.execute_script(
        """return [...document.querySelectorAll("#graph .head")].map((head) => {
            head.dispatchEvent(new Event("click"));
            document.querySelector("#details .more")?.click();
            return [...document.querySelectorAll("#details .chip[title]")].map((chip) => chip.title).join();
        })"""
    )
    layers_of_each = [set(re.findall(r"layer\.\d", names)) for names in listed]
    assert max(map(len, layers_of_each)) == 1 and len(set().union(*layers_of_each)) == 6
    assert sum("/mask/Mul" in names for names in listed) == 1
    assert not any("/stem/" in names and "/fan/" in names for names in listed)


def test_a_shared_constant_shows_all_that_read_it(large):
    search(large, "[0.37")
    one(large, "h1").click()
    one(large, '[data-level="Primitives"] .line.found').click()
    nodes, kernels = texts(large, "#details p")
    assert nodes.startswith("A constant of") and kernels.startswith("read in")
    assert re.findall(r"layer\.(\d)/attention/self/Mul", nodes) == list("012345")


def test_the_graph_has_every_kernel_and_all_the_time(large):
    assert texts(large, "#graph .head .aside") == [f"{CALL_MICROSECONDS} µs"] * call_count(large)
    search(large, "/stem/TopK", Keys.ENTER)
    (stem,) = [box for box in large.find_elements(By.CSS_SELECTOR, "#graph .box.lit") if "TopK" in box.text]
    heads = len(stem.find_elements(By.CSS_SELECTOR, ".head"))
    assert heads > 1  # one kernel sorts, and another gathers
    assert re.search(rf"(?<!\d){heads * CALL_MICROSECONDS} µs · [\d.]+% in all", texts(large, "#details")[0])


def test_equal_kernels_have_a_total(large):
    counts = [int(name.partition("\N{MULTIPLICATION SIGN}")[2] or 1) for name in texts(large, "#times code")]
    assert counts == sorted(counts, reverse=True) and counts[0] > 1 and sum(counts) == call_count(large)
    assert texts(large, "#times .figure") == [f"{count * CALL_MICROSECONDS} µs" for count in counts]
    one(large, "#times li").click()
    assert len(texts(large, "#graph .head.chosen")) == counts[0]


def test_search_says_how_many_it_leaves_out_and_reaches_them(large):
    search(large, "/self/")
    assert one(large, "#tally").text.startswith("66 nodes") and "first 60" in one(large, "#tally").text
    one(large, "#tally button").click()
    assert len(texts(large, "#matches li")) == 66 and one(large, "#matches").is_displayed()
    search(large, "/self/", Keys.ARROW_UP)
    assert "layer.5/attention/self/Tanh" in texts(large, "#details")[0]


def test_search_says_when_nothing_matches(large):
    search(large, "zebra")
    assert one(large, "#tally").text == "Nothing matches “zebra”."


def test_zooming_keeps_the_middle_of_the_view(large):
    def middle():
        view, graph = one(large, "#canvas").rect, one(large, "#graph").rect
        sides = [("x", "width"), ("y", "height")]
        return [(view[start] + view[size] / 2 - graph[start]) / graph[size] for start, size in sides]

    scroll(large, "#canvas", 40, 600)
    before, width = middle(), one(large, "#graph").rect["width"]
    one(large, "#zoom-in").click()
    assert one(large, "#graph").rect["width"] > width and before[0] < 0.4
    assert middle() == pytest.approx(before, abs=0.005)


def test_dragging_pans_and_selects_nothing(large):
    ActionChains(large, duration=0).click_and_hold(one(large, "#graph .fused .node")).perform()
    left, top = scroll_of(large, "#canvas")
    ActionChains(large, duration=0).move_by_offset(-30, -50).release().perform()
    assert scroll_of(large, "#canvas") == pytest.approx([left + 30, top + 50], abs=1)
    assert texts(large, ".lit") == [] and large.execute_script("return getSelection().toString()") == ""


def test_the_graph_can_be_fitted_to_the_window(large):
    assert sticking_out(large, "#graph .box", "#canvas")
    one(large, "#fit-width").click()
    assert 0.9 < one(large, "#graph").rect["width"] / one(large, "#canvas").rect["width"] < 1
    one(large, "#fit-all").click()
    assert sticking_out(large, "#graph .box", "#canvas") == []
    assert one(large, "#graph").rect["height"] > 0.95 * one(large, "#canvas").rect["height"]


def test_a_hidden_level_keeps_its_place(large):
    scroller = '[data-level="Primitives"] .scroller'
    scroll(large, scroller, 50, 900)
    for _ in range(2):
        click(large, "#levels button", "Primitives")
    assert scroll_of(large, scroller) == [50, 900]


def test_a_hidden_level_follows_the_selection(large):
    search(large, "layer.4/attention/self/Tanh", Keys.ENTER)
    click(large, "#levels button", "Decomposed")
    assert "arith.tanh" in lit(large, "Decomposed")


def test_next_and_previous_start_from_where_the_level_is_scrolled(large):
    pane = '[data-level="Imported"]'

    def top_after(button=None):
        if button:
            one(large, f'{pane} [aria-label="{button}"]').click()
        return scroll_of(large, f"{pane} .scroller")[1]

    search(large, "nn.softmax")
    one(large, "h1").click()
    tops = [top_after(), *(top_after("Next") for _ in range(4))]
    assert tops == sorted(set(tops))
    for button, expected in [("Next", tops[2]), ("Previous", tops[1])]:
        scroll(large, f"{pane} .scroller", 0, (tops[1] + tops[2]) // 2)
        assert top_after(button) == expected


def test_everything_fits_a_small_window_with_all_levels_on(large):
    click(large, "#levels button", "Decomposed")
    search(large, "layer.3/attention/self/Softmax", Keys.ENTER)
    one(large, "h1").click()
    one(large, "#details .kernel").click()
    assert sticking_out(large, "h2 button", "section") == []
    assert sticking_out(large, "header > *", "body") == []
    assert sticking_out(large, "#details p > *", "#details") == []
    details = texts(large, "#details")[0]
    assert "/model/encoder/layer.3/attention/self/" in details and "GFLOP/s" in details
