from tools import ops_page


def test_the_page_of_supported_ops_is_current():
    assert ops_page.PAGE.read_text(encoding="utf-8") == ops_page.page(), "run `make docs`"
