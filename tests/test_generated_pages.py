import pytest

from tools import dialects_page, ops_page, tour_page


@pytest.mark.parametrize("tool", [dialects_page, ops_page], ids=["dialects", "ops"])
def test_a_reference_page_is_current(tool):
    assert tool.PAGE.read_text(encoding="utf-8") == tool.page(), "run `make docs`"


def test_the_tour_is_current():
    stored, current = tour_page.PAGE.read_text(encoding="utf-8"), tour_page.page()
    if tour_page.TOOLCHAIN not in stored:  # another LLVM selects other instructions
        stored, current = (text.partition("## Assembly")[0] for text in (stored, current))
    assert stored == current, "run `make docs`"
