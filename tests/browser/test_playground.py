"""The playground in Chromium, on the real server. What it shows must be what the Python API gives."""

import math
import re
from pathlib import Path

import pytest
from browser_kit import HEBREW, HOSTILE, check_looks, check_that_hostile_text_is_text, serving
from playwright.sync_api import expect

import seqsmith
from seqsmith.data.tokenizers import BYTE_SYMBOLS, Vocabulary
from seqsmith.modelfile import ModelFile, read_file

RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1"
IMAGE = RELEASED / "seq2seq" / "line.png"
USUAL = {"length": 400, "temperature": 0.8}

# The real answer, in crumbs that split events and characters. It stalls halfway, until it is stopped or cut.
STALLING = """() => {
  const real = fetch;
  window.fetch = async (address, request) => {
    const bytes = new Uint8Array(await (await real(address, request)).arrayBuffer());
    return new Response(new ReadableStream({ start(stream) {
      for (let at = 0; at < bytes.length / 2; at += 7) stream.enqueue(bytes.slice(at, at + 7));
      window.cut = () => stream.close();
      request.signal.onabort = () => { window.aborted = true; stream.error(request.signal.reason); };
    } }));
  };
}"""


@pytest.fixture(scope="module")
def paths(tmp_path_factory, random_model_file):
    def released(name: str, **changes) -> ModelFile:
        file = read_file(next(RELEASED.glob(f"*/{name}.safetensors")))
        return ModelFile(file.header | changes, file.tensors)

    in_bytes = [BYTE_SYMBOLS[value] for value in dict.fromkeys("\n aé😀".encode())]
    files = {
        "prose": random_model_file("\n abé😀<>&"),
        "names": random_model_file(lines=True),
        "bytes": random_model_file(Vocabulary.from_symbols("byte", in_bytes)),
        "words": random_model_file(Vocabulary.from_symbols("word", ["\n", " one", " three", HOSTILE])),
        "pairs": released("recurrent"),
        "images": released("image"),
        "entities": released("tagger", labels=["B-LOC", f"B-{HOSTILE}", "I-LOC", f"I-{HOSTILE}", "O"]),
        "tags": released("tagger", scheme="plain"),
        "segmenter": released("segmenter"),
        "classifier": released("classifier", labels=["food", HOSTILE, "sport"]),
        "ranker": released("ranker"),
    }
    folder = tmp_path_factory.mktemp("models")
    for name, file in files.items():
        file.write(folder / f"{name}.safetensors")
    return {name: folder / f"{name}.safetensors" for name in files}


@pytest.fixture(scope="module")
def address(paths):
    with serving(*paths.values()) as found:
        yield found


@pytest.fixture
def bench(visit, address, paths):
    """Gives the page of a model, and the model."""
    return lambda name: (visit(f"{address}#model={name}"), seqsmith.load(paths[name]))


def run(page, values: dict, button: str = "#bench .primary") -> None:
    for label, value in values.items():
        page.get_by_label(label, exact=True).fill(str(value))
    page.click(button)
    settle(page)


def settle(page) -> None:
    page.wait_for_selector(".output:not([aria-busy])")


def texts(page, selector: str) -> list[str]:
    return page.locator(selector).all_text_contents()


def variables(page, selector: str, name: str) -> list[float]:
    read = "(nodes, name) => nodes.map((node) => +node.style.getPropertyValue(name))"
    return page.locator(selector).evaluate_all(read, name)


def heat(logprobs) -> list[float]:
    return pytest.approx([min(-logprob / math.log(2) / 8, 1) for logprob in logprobs], abs=1e-4)


def test_every_setting_reaches_generation_and_colours_follow_the_scores(bench):
    page, model = bench("prose")
    sliders = {"Length": 90, "Temperature": 1.3, "Top-p": 0.9, "Top-k": 6, "Min-p": 0.05}
    settings = {"length": 90, "temperature": 1.3, "top_p": 0.9, "top_k": 6, "min_p": 0.05}
    with page.expect_request("**/completions") as request:
        run(page, {"Prompt": "a😀", "Seed": 5, "Repetition penalty": 1.2} | sliders)
    assert settings.items() - request.value.post_data_json.items() == {("length", 90)}
    wanted = "a😀" + model.generate("a😀", seed=5, repetition_penalty=1.2, **settings)
    assert texts(page, ".sample") == [wanted]
    assert variables(page, ".symbol", "--heat") == heat(model.score(wanted).per_symbol[2:])
    check_looks(page)


def test_stop_strings_and_a_regex(bench):
    page, model = bench("prose")
    run(page, {"Seed": 1, "Stop at": "ab\n\\n\\n"})
    assert texts(page, ".sample") == [model.generate(seed=1, stop=["ab", "\n\n"], **USUAL)]
    assert len(texts(page, ".symbol")) < USUAL["length"]
    run(page, {"Stop at": "", "Regex": "<[ab]{5}>"})
    assert re.fullmatch("<[ab]{5}>", texts(page, ".sample")[0])


def test_a_model_of_lines_writes_several_and_tells_the_seed_that_it_drew(bench):
    page, model = bench("names")
    run(page, {"Prompt": "a", "Length": 400})
    seed = int(re.search(r"seed (\d+)", page.get_by_role("status").text_content())[1])
    assert texts(page, ".sample") == ["a" + text for text in model.generate("a", count=8, seed=seed, **USUAL)]


def test_the_bytes_of_a_character_are_one_symbol(bench):
    page, model = bench("bytes")
    run(page, {"Prompt": "é😀a"}, "text=Score the prompt")
    scores = model.score("é😀a").per_symbol
    assert texts(page, ".symbol") == ["é", "😀", "a"]
    assert variables(page, ".symbol", "--heat") == heat([sum(scores[:2]), sum(scores[2:6]), scores[6]])
    run(page, {"Prompt": "", "Seed": 2})  # random weights write broken characters too
    assert texts(page, ".sample") == [model.generate(seed=2, **USUAL)]


def test_a_stop_string_may_cut_a_word_and_hostile_symbols_stay_text(bench):
    page, model = bench("words")
    run(page, {"Prompt": HOSTILE, "Seed": 3, "Stop at": "ree"})
    assert texts(page, ".sample") == [HOSTILE + model.generate(HOSTILE, seed=3, stop="ree", **USUAL)]
    page.locator(".symbol").first.hover()
    assert HOSTILE in texts(page, ".inspector .bar bdi")
    check_that_hostile_text_is_text(page)


@pytest.mark.parametrize("ending", ["button", "Escape", "cut"])
def test_text_shows_before_its_stream_ends(bench, ending):
    page, model = bench("prose")
    page.evaluate(STALLING)
    page.get_by_label("Seed").fill("4")
    page.get_by_role("button", name="Generate").click()
    expect(page.locator(".symbol").nth(40)).to_be_attached()
    whole, (shown,) = model.generate(seed=4, **USUAL), texts(page, ".sample")
    assert whole.startswith(shown)
    assert whole != shown
    if ending == "cut":
        page.evaluate("cut()")
        expect(page.locator("#bench .error")).to_contain_text("connection broke")
        return
    page.keyboard.press("Escape") if ending == "Escape" else page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_have_text("Stopped")
    expect(page.get_by_role("button", name="Generate")).to_be_focused()
    assert page.evaluate("aborted")
    assert texts(page, ".sample")[0].startswith(shown)


def test_the_keyboard_alone_is_enough(bench):
    page, model = bench("prose")
    prompt = page.get_by_label("Prompt", exact=True)
    expect(prompt).to_be_visible()

    def press(*keys: str) -> None:
        for key in keys:
            page.keyboard.press(key)

    press("Tab", "Tab", "a", "b", "Tab", "Tab", "Enter")  # past the models and Generate, to Score
    settle(page)
    press("Tab", "ArrowRight", "ArrowRight")
    probability = math.exp(model.score("ab").per_symbol[1])
    expect(page.locator(".inspector")).to_contain_text(f"b had a probability of {probability:.1%}")
    press("Tab", "Home", "ArrowRight", "Control+Enter")  # the length
    expect(page.get_by_role("status")).to_contain_text("20 symbols")
    page.get_by_label("Model", exact=True).press("ArrowDown")
    expect(prompt).to_have_value("")
    press("ArrowUp")
    expect(prompt).to_have_value("ab")


def test_every_control_of_every_model_has_a_name(bench, paths):
    page, _ = bench("prose")
    for name in paths:
        page.get_by_label("Model", exact=True).select_option(name)
        controls = re.findall(
            r"- (?:textbox|slider|button|combobox)(.?.?)", page.locator("body").aria_snapshot()
        )
        assert len(controls) >= 3
        assert set(controls) == {' "'}, name


def test_candidates_and_the_attention_of_each(bench):
    page, model = bench("pairs")
    run(page, {"Source": "cabé", "Candidates": 3})
    found = model.predict("cabé", n_best=3, alignments=True).n_best
    assert texts(page, ".candidate bdi") == [candidate.output for candidate in found]
    assert variables(page, ".bar", "--share") == pytest.approx([math.exp(own.logprob) for own in found])
    assert texts(page, "thead th") == ["c", "a", "b", "e", "◌\u0301", "end"]
    page.get_by_role("radio").first.press("ArrowDown")
    assert texts(page, "tbody th") == found[1].alignment.target
    weights = [weight for row in found[1].alignment.attention for weight in row]
    assert variables(page, "tbody td", "--heat") == pytest.approx(weights)
    run(page, {"Source": HOSTILE})
    expect(page.locator(".warning").first).to_contain_text("never seen")
    assert "".join(texts(page, "thead th")) == HOSTILE + "end"
    check_looks(page)


def test_a_source_too_long_for_maps_still_gets_its_candidates(bench):
    page, model = bench("pairs")
    run(page, {"Source": "cab" * 100})
    assert texts(page, ".candidate bdi")[0] == model.predict("cab" * 100).output
    expect(page.locator(".warning").first).to_contain_text("attention maps would exceed")


def test_an_image_is_read_and_veiled_by_attention(bench):
    page, model = bench("images")
    run(page, {})
    expect(page.locator("#bench .error")).to_have_text("Choose an image first.")
    page.get_by_label("Image", exact=True).set_input_files(IMAGE)
    run(page, {})
    found = model.predict(IMAGE, n_best=5, alignments=True)
    assert texts(page, ".candidate bdi") == [candidate.output for candidate in found.n_best]
    page.locator(".symbols input").last.check()
    read = "(veil) => [...veil.getContext('2d').getImageData(0, 0, veil.width, veil.height).data]"
    opacity, weights = page.locator("canvas").evaluate(read)[3::4], found.alignment.attention[-1]
    assert opacity == pytest.approx([170 * weight / max(weights) for weight in weights], abs=1)
    check_looks(page)


@pytest.mark.parametrize(
    ("content", "read"), [(IMAGE.read_bytes(), True), (b"no image", False)], ids=["image", "other"]
)
def test_a_dropped_file(bench, content, read):
    page, _ = bench("images")
    drop = """(field, content) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([new Uint8Array(content)], "a.png"));
      field.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.get_by_label("Image", exact=True).evaluate(drop, list(content))
    run(page, {})
    assert texts(page, ".candidate bdi")[:1] == ["TTx"] * read
    assert ("image" in texts(page, "#bench .error")[0]) != read


def test_entities_are_found_after_emoji_and_in_right_to_left_text(bench):
    page, model = bench("entities")
    lines = ["😀 👩‍👩‍👧 we  saw Ann Lee near 𝔘 Rome then", f"{HEBREW} we saw Bob {HOSTILE}"]
    run(page, {"Text": "\n\n".join(lines)})
    entities = [entity for result in model.predict(lines) for entity in result.entities]
    assert len(entities) > 2
    assert texts(page, "mark") == [entity.text + entity.label for entity in entities]
    assert page.locator(".marked").evaluate_all("(lines) => lines.map((line) => line.dir)") == ["ltr", "rtl"]
    check_that_hostile_text_is_text(page)
    check_looks(page)
    page.locator(".label").evaluate_all("(labels) => labels.forEach((label) => label.remove())")
    assert texts(page, ".marked") == lines


def test_plain_tags_stand_under_their_tokens_in_reading_order(bench):
    page, model = bench("tags")
    run(page, {"Text": f"{HEBREW} {HOSTILE}"})
    found = model.predict(f"{HEBREW} {HOSTILE}")
    assert texts(page, ".token") == [
        f"{token} {tag}" for token, tag in zip(found.tokens, found.output, strict=True)
    ]
    first, second, *_ = (token.bounding_box()["x"] for token in page.locator(".token").all())
    assert first > second
    check_looks(page)


def test_words_and_the_doubtful_ones(bench):
    page, model = bench("segmenter")
    run(page, {"Text": "我喜欢北京大学的图书馆 AB1😀<b>"})
    found = model.predict("我喜欢北京大学的图书馆 AB1😀<b>")
    assert texts(page, ".word") == found.output
    doubtful = [
        word for word, confidence in zip(found.output, found.confidences, strict=True) if confidence < 0.8
    ]
    assert texts(page, "[data-doubtful]") == doubtful != []
    check_looks(page)


def test_label_bars(bench):
    page, model = bench("classifier")
    lines = ["the soup and rice", HOSTILE]
    run(page, {"Text": "\n".join(lines)})
    choices = [choice for result in model.predict(lines, n_best=3) for choice in result.n_best]
    assert texts(page, ".bar") == [f"{label}{probability:.1%}" for label, probability in choices]
    assert variables(page, ".bar", "--share") == pytest.approx([choice.probability for choice in choices])
    check_that_hostile_text_is_text(page)
    check_looks(page)


def test_candidates_are_ranked(bench):
    page, model = bench("ranker")
    candidates = [HOSTILE, "never rain then", "we saw the rain then"]
    run(page, {"Query": "rain 17?", "Candidates": "\n".join(candidates)})
    assert (
        texts(page, ".bar bdi") == [hit.text for hit in model.index(candidates).top("rain 17?")] != candidates
    )
    check_that_hostile_text_is_text(page)
    check_looks(page)


@pytest.mark.parametrize(
    ("label", "value", "message"),
    [
        ("Seed", "1.5", "whole number"),
        ("Regex", "(", "not a valid regular expression"),
        ("Prompt", "a" * 9000, "limit is 8,192"),
    ],
    ids=["seed", "regex", "prompt"],
)
def test_a_mistake_is_explained_at_its_field(bench, label, value, message):
    page, _ = bench("prose")
    run(page, {label: value})
    expect(page.locator("#bench").get_by_role("alert")).to_contain_text(message)
    expect(page.get_by_label(label, exact=True)).to_be_focused()
    expect(page.get_by_label(label, exact=True)).to_have_attribute("aria-invalid", "true")
    run(page, {label: ""})
    assert texts(page, "#bench .error") == [""]
    assert page.locator("[aria-invalid]").count() == 0


def test_a_key_is_asked_for_and_a_lost_server_is_named(visit, paths):
    with serving(f"<b>&={paths['classifier']}", key="open-sesame") as address:
        page = visit(address)
        key = page.get_by_label("API key")
        expect(key).to_be_focused()
        for wrong, message in (("é😀", "only ASCII"), ("shut", "refused this key")):
            key.fill(wrong)
            key.press("Enter")
            expect(page.locator("#trouble")).to_contain_text(message)
        check_looks(page)
        key.fill("open-sesame")
        key.press("Enter")
        run(page, {"Text": "soup"})
        assert texts(page, "option") == ["<b>& (classifier)"]
        assert page.locator(".bar").count() == 3
        expect(key).to_be_hidden()
        assert "sesame" not in page.evaluate(
            "JSON.stringify([location, localStorage, sessionStorage, document.cookie])"
        )
    run(page, {})
    expect(page.locator("#bench .error")).to_contain_text("cannot be reached")
    assert page.locator(".bar").count() == 0
