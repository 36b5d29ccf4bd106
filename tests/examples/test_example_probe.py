"""examples/probe.py, beside scikit-learn."""

import numpy as np
import pytest
from example_kit import check_outputs, refusal, run_example
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import StandardScaler

from seqsmith.modelfile import read_file

# isort: split
import probe

ROWS = 300  # to learn from; 3,000 more are the test
SHORT = ("--budget", 0.15, "--folds", 3)


@pytest.fixture(scope="module")
def examples():
    """Overlapping classes of unequal sizes. The features are correlated, and their scales differ."""
    generator = np.random.default_rng(0)
    y = generator.choice(4, ROWS + 3000, p=[0.4, 0.3, 0.2, 0.1])
    x = generator.normal(size=(len(y), 40)) + 0.35 * generator.normal(size=(4, 40))[y]
    x += generator.normal(size=(len(y), 3)) @ generator.normal(size=(3, 40))
    return 5 + x * np.logspace(-2, 2, 40), y


@pytest.fixture(scope="module")
def whole_run(examples, tmp_path_factory):
    (x, y), folder = examples, tmp_path_factory.mktemp("probe")
    for name, array in {"x": x[:ROWS], "y": y[:ROWS], "test": x[ROWS:]}.items():
        np.save(folder / name, array)
    (folder / "test.txt").write_text("label\n" + "\n".join(map(str, y[ROWS:])))
    arguments = [
        folder / "x.npy",
        folder / "y.npy",
        "--test",
        folder / "test.npy",
        folder / "test.txt",
        *SHORT,
    ]
    return arguments, folder / "run", run_example("probe", *arguments, "--out", folder / "run").result


def test_logistic_regression_and_the_baseline_are_scikit_learns(examples, whole_run):
    (x, y), (_, out, result) = examples, whole_run
    x = StandardScaler().fit(x[:ROWS]).transform(x)
    found = {name: np.array(column, int) for name, column in check_outputs(out, result).items()}
    assert found["truth"].tolist() == y[ROWS:].tolist()

    tuned = GridSearchCV(LogisticRegression(max_iter=1000), {"C": np.logspace(-3, 3, 7)}).fit(
        x[:ROWS], y[:ROWS]
    )
    assert result["method"] == pytest.approx(100 - 100 * tuned.score(x[ROWS:], y[ROWS:]), abs=1)
    same = LogisticRegression(C=1 / (ROWS * result["weight_decay"]), max_iter=1000).fit(x[:ROWS], y[:ROWS])
    assert np.mean(same.predict(x[ROWS:]) == found["method"]) > 0.98
    weights = read_file(out / "probe" / "model.safetensors").tensors["weights.0"][0].T
    assert np.linalg.norm(weights - same.coef_) < 0.05 * np.linalg.norm(same.coef_)
    assert NearestCentroid().fit(x[:ROWS], y[:ROWS]).predict(x[ROWS:]).tolist() == found["baseline"].tolist()


def test_an_interrupted_run_resumes_to_the_same_bits(whole_run, out):
    arguments, whole, result = whole_run
    run_example("probe", *arguments, "--out", out, interrupt_at=101, status=130)
    assert (out / "fold-1/checkpoints/step-000000102.safetensors").exists()
    assert run_example("probe", *arguments, "--out", out).result == result
    for name in ("predictions.csv", "fold-1/model.safetensors", "probe/model.safetensors"):
        assert (out / name).read_bytes() == (whole / name).read_bytes()


@pytest.mark.slow
def test_an_mlp_learns_what_no_line_can(tmp_path, out):
    x = np.random.default_rng(0).normal(size=(600, 2))
    np.save(tmp_path / "x", x)
    np.save(tmp_path / "y", np.where(x.prod(axis=1) > 0, "same", "differ"))
    flags = ["--hidden", 16, "--dropout", 0.05, *SHORT]
    result = run_example("probe", tmp_path / "x.npy", tmp_path / "y.npy", "--out", out, *flags).result
    assert result["method"] < 10
    assert result["baseline"] > 30
    assert result["weight_decay"] < 0.01


def test_a_language_model_embeds_texts(tmp_path, out, random_model_file):
    generator, letters = np.random.default_rng(0), {"early": "abcd", "late": "defg", "": "abcdefg"}
    rows = [f"{label}\t{''.join(generator.choice([*letters[label]], 12))}" for label in [*letters] * 50]
    (tmp_path / "texts.tsv").write_text("\n".join(["label\ttext", *rows]))
    random_model_file().write(model := tmp_path / "lm.safetensors")
    done = run_example("probe", tmp_path / "texts.tsv", "--model", model, "--out", out, "--budget", 0.02)
    assert "left out 50 row(s) with no label" in done.stderr
    assert sorted(check_outputs(out, done.result)["truth"]) == ["early"] * 10 + ["late"] * 10
    assert done.result["method"] <= 5


@pytest.mark.parametrize(
    ("x", "flags", "message"),
    [
        (np.ones((9, 2)), [], "has 9 rows, but"),
        (np.array([[1, 2]] * 9 + [[3, np.nan]]), [], "row 10: feature 2 is nan"),
        (np.array([{}] * 10), [], "not a plain .npy array"),
        (np.array(["a"] * 10), [], "has no numbers"),
        (np.eye(10), ["--folds", 9], "too few"),
        (np.eye(10), ["--dropout", 0.1], "needs --hidden"),
        (np.eye(10), ["--model", "lm"], "one table of texts and labels with --model"),
    ],
)
def test_bad_input_is_refused(tmp_path, out, monkeypatch, capsys, x, flags, message):
    np.save(tmp_path / "x", x)
    (tmp_path / "y.txt").write_text("a\nb\n" * 5)
    arguments = [tmp_path / "x.npy", tmp_path / "y.txt", "--out", out, *flags]
    assert message in refusal(probe.main, arguments, monkeypatch, capsys)
    assert not out.exists()
