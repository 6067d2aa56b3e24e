"""A report's first screen and its tables, at the widths of a laptop and a phone."""

import pytest

from sotlab.report.views import Grid

pytestmark = pytest.mark.system


@pytest.mark.parametrize("width", [1280, 390])
def test_the_answer_comes_first_and_the_tables_fit(cli, page, stored_run, finding, width):
    long = {"description": "Accuracy: a-model/with-a-very-long-name-" + "x" * 60, "q": 0.01}
    findings = [finding("a", 0.2, planned=True, **long), finding("b", 0.4, caveat="one seed")]
    grid = Grid(title="Wide", columns=[f"column {n}" for n in range(9)], rows=[["0.123456"] * 9])
    folder = stored_run("run", findings, [grid])
    assert cli("report", folder)[0] == 0
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((folder / "report.html").as_uri())
    box = page.locator(".answer").bounding_box()
    assert box["y"] + box["height"] < 800
    assert not page.locator("#s1").is_visible()

    page.locator("header .named a").click()
    page.locator("#s1").wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#s1 .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")

    def middles(selector):
        boxes = [each.bounding_box() for each in page.locator(f"#s1 {selector}").all()]
        return [box["x"] + box["width"] / 2 for box in boxes]

    (zero,), dots = middles(".axis"), middles(".bar circle")
    assert middles(".bar > svg") == pytest.approx([zero, zero], abs=1)
    assert dots[1] - zero == pytest.approx(2 * (dots[0] - zero), abs=1)
