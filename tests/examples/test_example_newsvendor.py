"""examples/newsvendor.py, on drawn data and on a bakery's files."""

import numpy as np
import pytest
import torch
from example_kit import check_costs, refusal, run_example

# isort: split
import newsvendor
from demands import read_demands
from order_layer import Costs

DRAWN = ("--rows", 3000, "--budget", 0.15)
DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def papers_cost(z, d):
    short, left = np.maximum(d - z, 0), np.maximum(z - d, 0)
    return 10 * z + z**2 + 30 * short + 7 * short**2 + 10 * left + left**2


@pytest.fixture(scope="module")
def whole_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("newsvendor") / "run"
    return out, run_example("newsvendor", *DRAWN, "--out", out).result


def test_a_wrong_model_orders_better_when_trained_on_the_task(whole_run):
    out, result = whole_run
    truth = check_costs(out, result, papers_cost)["truth"]
    assert (len(truth), set(truth)) == (1000, {1, 2, 5, 10, 20})
    assert result["true_distribution"] < result["method"] < 0.95 * min(result["baseline"], result["policy"])


def test_an_interrupted_run_resumes_to_the_same_bits(whole_run, out):
    whole, result = whole_run
    run_example("newsvendor", *DRAWN, "--out", out, interrupt_at=101, status=130)
    assert (out / "task/checkpoints/step-000000102.safetensors").exists()
    assert run_example("newsvendor", *DRAWN, "--out", out).result == result
    assert (out / "predictions.csv").read_bytes() == (whole / "predictions.csv").read_bytes()


@pytest.mark.slow
def test_a_right_model_comes_near_the_true_distribution(out):
    result = run_example("newsvendor", "--truth", "linear", "--out", out).result
    assert result["baseline"] == pytest.approx(result["true_distribution"], rel=0.02)
    assert result["method"] == pytest.approx(result["true_distribution"], rel=0.04)


@pytest.mark.parametrize("model", ["linear", pytest.param("network", marks=pytest.mark.slow)])
def test_own_features_demands_and_costs(tmp_path, out, model):
    generator = np.random.default_rng(0)
    heat, day = generator.normal(15, 6, 400).round(1), np.arange(400) % 7
    demand = generator.poisson(np.column_stack([30 + 60 * (day >= 5), np.exp(heat / 6)]))
    features = [f"{DAYS[d]};{h}".replace(".", ",") for d, h in zip(day, heat, strict=True)]
    (tmp_path / "days.csv").write_text("\r\n".join(["day;heat", *features]), "utf-8-sig")
    np.savetxt(tmp_path / "sold.csv", demand, "%d", ",", header="rolls,ices", comments="")
    flags = ["--order-cost", 0, "--shortage-cost", 4, "--surplus-cost", 1, "--model", model, "--budget", 0.3]
    done = run_example("newsvendor", tmp_path / "days.csv", tmp_path / "sold.csv", "--out", out, *flags)

    def cost(z, d):
        return np.maximum(4 * (d - z), z - d)

    assert check_costs(out, done.result, cost)["truth"].tolist() == demand[320:].ravel().tolist()
    quantile = np.quantile(demand[:320], 0.8, axis=0, method="inverted_cdf")
    assert done.result["constant"] == pytest.approx(cost(quantile, demand[320:]).mean(), rel=0.02)
    assert max(done.result["method"], done.result["baseline"]) < 0.6 * done.result["constant"]


def test_held_out_rows_do_not_shape_the_features(tmp_path):
    rows = [f"{row},{DAYS[row % 2]},{row % 4}" for row in range(40)]
    (path := tmp_path / "a.csv").write_text("\n".join(["demand,day,price", *rows, *["5,Sun,1000"] * 10]))
    data = read_demands([path], [])
    assert data.items["demand"].tolist() == [*range(40), *[5] * 10]
    assert data.features[1] == pytest.approx([0, 1, -0.5 / 1.25**0.5])
    assert data.features[-1] == pytest.approx([0, 0, 998.5 / 1.25**0.5])


def test_neither_a_date_is_an_item_nor_a_demand_a_feature(tmp_path):
    (given := tmp_path / "a.csv").write_text(
        "price,bread\n" + "".join(f"{i % 2},{i % 7}\n" for i in range(30))
    )
    (sold := tmp_path / "b.csv").write_text(
        "on,bread\n" + "".join(f"{20240101 + i},{i % 7}\n" for i in range(30))
    )
    data = read_demands([given, sold], [])
    assert list(data.items) == ["bread"]
    assert data.features.tolist() == [[-1], [1]] * 15


def test_a_common_demand_keeps_a_level_of_its_own():
    demand = torch.cat([torch.zeros(300), torch.linspace(1, 99, 200), torch.full([200], 50.0)])
    forecaster = newsvendor.Forecaster("linear", 1, demand, Costs())
    ends = forecaster.decide.widths.cumsum(dim=0).view(-1, 2)  # [levels, low and high]
    assert ends[forecaster.level(torch.tensor([0.0, 50]))].ravel().tolist() == pytest.approx([0, 0, 50, 50])
    low, high = ends[forecaster.level(demand)].T
    assert ((low - 1e-4 <= demand) & (demand <= high + 1e-4)).all()


GOOD = "x,demand\n" + "1,3\n2,4\n" * 15


@pytest.mark.parametrize(
    ("contents", "flags", "message"),
    [
        (["x,demand\n1,2\n"], [], "has 1 rows. Give at least 25"),
        ([GOOD + "1,-2\n"], [], "line 32, column 2 (demand): a demand cannot be negative"),
        ([GOOD + "1,\n"], [], "line 32, column 2 (demand): the cell is empty"),
        ([GOOD + "one,2\n"], [], "line 32, column 1 (x): 'one' is not a number"),
        ([GOOD, GOOD + "1,2\n"], [], "has 30 rows and"),
        ([GOOD.replace("2,", "1,")], [], "no feature that varies"),
        ([GOOD], ["--demand", "sold"], "has no column 'sold'"),
        ([GOOD], ["--truth", "linear"], "are for drawn data"),
        ([], ["--shortage-cost", "1,-2"], "give one or two numbers from 0"),
    ],
)
def test_bad_input_is_refused(tmp_path, out, monkeypatch, capsys, contents, flags, message):
    paths = [tmp_path / f"{number}.csv" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_text(content)
    assert message in refusal(newsvendor.main, [*paths, "--out", out, *flags], monkeypatch, capsys)
    assert not out.exists()
