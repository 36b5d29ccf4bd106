"""examples/ladder.py, on classes that only the rows without labels mark out."""

import re

import numpy as np
import pytest
import torch
from example_kit import check_outputs, columns_of, refusal, run_example

# isort: split
import ladder
from ladder_network import Ladder

NAMES = np.array(["ash", "$elm_$", "oak"])
ROWS, UNLABELLED = 900, 600
SMALL = ("--hidden", 24, "--labels", 3, "--holdout", 150, "--budget", 0.06)


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    """Sorted by class, with the label first. Each is a cloud that is wide for its distance."""
    generator = np.random.default_rng(0)
    y = np.repeat(range(3), ROWS // 3)
    x = generator.normal(size=(ROWS, 40)) + 0.8 * generator.normal(size=(3, 40))[y]
    labels = np.where(np.arange(ROWS) % 3, "", NAMES[y])
    lines = [",".join([label, *map(str, row)]) for label, row in zip(labels, 500 + 30 * x, strict=True)]
    path = tmp_path_factory.mktemp("ladder") / "trees.csv"
    path.write_text("\n".join([",".join(["Label", *(f"x{i}" for i in range(40))]), *lines]))
    return path, NAMES[y]


@pytest.fixture(scope="module")
def whole_run(trees):
    out = trees[0].with_name("run")
    return out, run_example("ladder", trees[0], "--out", out, *SMALL)


def test_rows_without_labels_halve_the_error(trees, whole_run):
    out, done = whole_run
    assert done.result["method"] <= done.result["baseline"] / 2
    assert 0 < done.result["baseline"] < 55  # chance is 67
    assert (done.result["labels"], done.result["unlabelled"]) == (3, ROWS - 150 - 3)
    assert sorted(check_outputs(out, done.result)["truth"]) == sorted([*NAMES] * 50)
    filled = columns_of(out / "unlabelled.csv")
    assert len(filled["line"]) == UNLABELLED
    assert np.mean(trees[1][np.array(filled["line"], int) - 2] == filled["label"]) > 0.9


def test_every_epoch_reports_its_three_costs(whole_run):
    lines = re.findall(r"epoch (\d+)  supervised (\S+)  unsupervised (\S+)  total (\S+)", whole_run[1].stderr)
    epochs, supervised, unsupervised, total = np.array(lines, float).T
    assert epochs.tolist() == list(range(1, 31))
    assert supervised + unsupervised == pytest.approx(total, rel=1e-3)
    assert unsupervised[-1] < unsupervised[0] / 2


def test_an_interrupted_run_resumes_to_the_same_bits(trees, whole_run, out):
    run_example("ladder", trees[0], "--out", out, *SMALL, interrupt_at=203, status=130)
    done = run_example("ladder", trees[0], "--out", out, *SMALL)
    assert re.findall(r"epoch (\d+)  super", done.stderr)[0] == "26"
    for name in ("predictions.csv", "unlabelled.csv", "ladder/model.safetensors"):
        assert (out / name).read_bytes() == (whole_run[0] / name).read_bytes()


@pytest.mark.slow
def test_two_processes_share_the_work(trees, out):
    result = run_example("ladder", trees[0], "--out", out, *SMALL, "--processes", 2).result
    assert result["method"] < result["baseline"]


def test_kept_labels_are_as_even_as_the_classes_allow():
    y = np.repeat([0, 1, 2], [50, 2, 50])
    assert np.bincount(y[ladder.balanced(y, np.arange(102), 12, seed=0)]).tolist() == [5, 2, 5]


def test_the_denoising_cost_is_the_papers():
    torch.manual_seed(0)
    rows, widths = torch.rand(9, 5, dtype=torch.float64), [5, 4, 6, 3]
    network = Ladder(widths, 0.3, rows).double()
    for parameter in network.parameters():
        parameter.detach().normal_()
    torch.manual_seed(1)
    found = network.denoising_cost(rows).item() / len(rows)
    torch.manual_seed(1)
    noise = [0.3 * torch.randn(9, width, dtype=torch.float64).numpy() for width in widths]
    p = {name: tensor.numpy() for name, tensor in network.state_dict().items()}

    def moments(values):
        return values.mean(axis=0), np.sqrt(values.var(axis=0) + 1e-5)

    def encode(noise):
        z, statistics = [(rows.numpy() - p["centre"]) * p["scale"] + noise[0]], [(0, 1)]
        for layer in range(3):
            below = np.maximum(z[-1] + p[f"shifts.{layer - 1}"], 0) if layer else z[0]
            product = below @ p[f"layers.{layer}.weight"].T
            statistics.append(moments(product))
            z.append((product - statistics[-1][0]) / statistics[-1][1] + noise[layer + 1])
        return z, statistics

    (noisy, _), (clean, statistics) = encode(noise), encode([0] * 4)
    above, wanted = np.exp(p["gain"] * (noisy[3] + p["shifts.2"])), 0
    above /= above.sum(axis=1, keepdims=True)
    for level, weight in [(3, 0.1), (2, 0.1), (1, 10), (0, 1000)]:
        u = (above - moments(above)[0]) / moments(above)[1]
        a1, a2, a3, a4, a5 = (p[f"denoisers.{level}.a.{index}"] for index in range(5))
        mu, v = a1 / (1 + np.exp(-(a2 * u + a3))) + a4 * u + a5
        guess, (mean, deviation) = (noisy[level] - mu) * v + mu, statistics[level]
        wanted += weight * np.mean(((guess - mean) / deviation - clean[level]) ** 2)
        above = guess @ p[f"downward.{level - 1}.weight"].T if level else None
    assert found == pytest.approx(wanted, rel=1e-9)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("1,2,a\n3,4,a\n5,6,\n", [], "1 different label(s)"),
        ("1,2,a\n3,4,b\n", [], "cannot hold out"),
        ("1,2,a\n3,4,b\n" * 5, ["--labels", 9], "--labels must be from 2, one for each class, to 8"),
        ("1,2,a\n3,4,b\n" * 5, ["--label-column", "kind"], "has no column 'kind'"),
        ("1,2,a\n1,2,b\n" * 5, [], "all the same"),
        ("1,2,a\n3,1e40,b\n" * 5, [], "row 2: feature 2 is 1e+40"),
        ("a\nb\n" * 5, [], "has no numbers"),
    ],
)
def test_bad_input_is_refused(tmp_path, out, monkeypatch, capsys, content, flags, message):
    (path := tmp_path / "rows.csv").write_text(content)
    assert message in refusal(ladder.main, [path, "--out", out, *flags], monkeypatch, capsys)
    assert not out.exists()
