"""The page, in a real browser."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from stepwell.debug import page
from stepwell.driver.job import Job
from tests.debug.models import layers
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
