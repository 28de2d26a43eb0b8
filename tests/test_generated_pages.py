from tools import dialects_page, tour_page


def test_the_dialect_reference_is_current():
    assert dialects_page.PAGE.read_text(encoding="utf-8") == dialects_page.page(), "run `make docs`"


def test_the_tour_is_current():
    stored, current = tour_page.PAGE.read_text(encoding="utf-8"), tour_page.page()
    if tour_page.TOOLCHAIN not in stored:  # another LLVM selects other instructions
        stored, current = (text.partition("## Assembly")[0] for text in (stored, current))
    assert stored == current, "run `make docs`"
