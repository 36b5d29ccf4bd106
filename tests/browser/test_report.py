"""Each task's report.html in Chromium. The errors that it lists must be those of the Python API."""

import labels_kit
import pairs_kit
import pytest
import training_kit
from browser_kit import HOSTILE, check_looks, check_that_hostile_text_is_text
from rapidfuzz.distance import Levenshtein

from seqsmith.data.tags import chunks

pytestmark = [pytest.mark.usefixtures("torch_threads"), pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def report(visit, out):
    def open_report():
        page = visit((out / "report.html").as_uri())
        assert page.locator(".state").text_content() == "finished"
        assert page.locator("script").count() == 0
        return page

    return open_report


def rows(page) -> list[list[str]]:
    return page.locator("tbody tr").evaluate_all(
        "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    )


def test_curves_figures_settings_and_a_sample(visit, tmp_path):
    out = tmp_path / "<i>&amp;"
    model = training_kit.train([training_kit.prose(letters="<i>&;/")], out, sample_length=300)
    page = visit((out / "report.html").as_uri())
    assert page.title() == "<i>&amp;: training report"
    assert page.locator("h3").all_text_contents() == ["Loss", "Speed", "Learning rate", "Gradient norm"]
    metrics = model.info()["metrics"]
    assert page.locator(".figure dd").all_text_contents()[:3] == [
        f"{metrics['loss']:.4f}",
        str(metrics["step"]),
        "40",
    ]
    assert (
        page.locator("pre").text_content().strip() == model.generate(length=300, seed=metrics["step"]).strip()
    )
    assert page.locator(".given", has_text="--hidden").text_content() == "--hidden12"
    assert page.locator(".chosen", has_text="--keep").text_content() == "--keep3"

    # Read off the axes as they were drawn, the dots are the validation losses.
    loss = page.get_by_role("img", name="Loss, by step")
    centres = """(nodes) => nodes.map((node) => node.getBoundingClientRect())
      .map((box) => [box.x + box.width / 2, box.y + box.height / 2])"""
    (_, bottom), *_, (_, top) = loss.locator(".grid").evaluate_all(centres)
    low, *_, high = map(float, loss.locator("text[text-anchor=end]").all_text_contents())
    dots = loss.locator("circle.series-1").evaluate_all(centres)
    values = [low + (high - low) * (bottom - y) / (bottom - top) for _, y in dots]
    assert values == pytest.approx(list(training_kit.records(out, "valid_loss").values()), abs=0.005)
    places = [x for x, _ in loss.locator("text[text-anchor=middle]").evaluate_all(centres)]
    assert [x for x, _ in dots] == pytest.approx(places[1:], abs=1.5)  # steps 10, 20, 30 and 40
    check_looks(page)


def test_the_worst_pairs(report, out):
    valid = [(HOSTILE, HOSTILE), *pairs_kit.reversals(30, seed=1)]
    model = pairs_kit.train(pairs_kit.reversals(), out, valid=valid, holdout=None)
    outputs = [result.output for result in model.predict([source for source, _ in valid], beam=1)]
    wrong = [[*pair, output] for pair, output in zip(valid, outputs, strict=True) if output != pair[1]]
    page = report()
    shown = rows(page)
    errors = sorted((Levenshtein.normalized_distance(*row[1:]) for row in wrong), reverse=True)
    assert [Levenshtein.normalized_distance(*row[1:]) for row in shown] == errors[:20]
    assert all(row in wrong for row in shown)
    assert page.get_by_text(f"wrong on {len(wrong)} of the 31 validation examples").count() == 1
    assert page.get_by_role("img", name="Validation BLEU").count() == 1
    check_looks(page)


def test_images_are_in_the_file(report, out, tmp_path):
    pairs_kit.train(pairs_kit.write_images(tmp_path, 20), out, **pairs_kit.IMAGES, steps=2, holdout=0.2)
    assert (
        report().locator("td img").evaluate_all("(images) => images.map((image) => image.naturalHeight)")
        == [32] * 4
    )


def train(task: str, out, valid: list):
    return labels_kit.train(
        task, labels_kit.examples(task, 200), out, valid=valid, holdout=None, **labels_kit.LEARNING
    )


def test_the_surest_wrong_label_comes_first(report, out):
    valid = [(HOSTILE, HOSTILE), ("we saw soup", "sky"), ("we saw rain", "sky")]
    results = train("classifier", out, valid).predict([text for text, _ in valid])
    assert results[1].probability > results[0].probability
    page = report()
    assert rows(page) == [
        [*valid[row], f"{results[row].output} ({results[row].probability:.0%})"] for row in (1, 0)
    ]
    check_that_hostile_text_is_text(page)


def test_only_the_entities_that_differ_are_listed(report, out):
    tokens = ["Ann", "Lee", "saw", "Rome", "then"]
    right, wrong = ["B-PER", "I-PER", "O", "B-LOC", "O"], ["B-LOC", "I-LOC", "O", "B-LOC", "O"]
    model = train("tagger", out, [(tokens, right), (tokens, wrong)])
    assert chunks(model.predict([tokens])[0].output) == chunks(right)
    assert rows(report()) == [["Ann Lee saw Rome then", "Ann Lee/LOC", "Ann Lee/PER"]]


def test_only_the_words_that_differ_are_listed(report, out):
    train("segmenter", out, [["我", "喜欢", "北京大学"], ["我", "喜欢", "天气"]])
    assert rows(report()) == [["我喜欢北京大学", "北京大学", "北京 · 大学"]]


def test_a_query_whose_answer_is_not_on_top(report, out):
    valid = [
        ("rain 1?", HOSTILE, 1),
        ("rain 1?", "we saw rain", 0),
        ("sun 2?", "we saw sun", 1),
        ("sun 2?", "goal", 0),
    ]
    train("ranker", out, valid)
    page = report()
    assert rows(page) == [["rain 1?", f"{HOSTILE} (ranked 2 of 2)", "we saw rain"]]
    check_that_hostile_text_is_text(page)
