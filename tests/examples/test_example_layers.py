"""The two decision layers, beside a QP solver and finite differences."""

import clarabel
import example_kit  # noqa: F401
import numpy as np
import pytest
import torch
from scipy import sparse, stats

# isort: split
import schedule_layer
from order_layer import Costs, OrderLayer, Price
from schedule_layer import best_schedule

LEVELS = np.array([1.0, 2, 5, 10, 20])
PRICES = [
    Costs(),
    Costs(Price(1), Price(9), Price(2)),
    Costs(Price(0), Price(0, 3), Price(0, 0.5)),
    Costs(Price(25, 0.1), Price(20, 0.5), Price(1)),  # often not worth an order
]


def solve_qp(curvature, slope, rows, bounds):
    """The x that minimises Σ curvature·x²/2 + slope·x, with rows @ x <= bounds."""
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel = False, 1e-12, 1e-12
    problem = sparse.diags(curvature, format="csc"), slope, sparse.csc_matrix(rows), bounds
    solution = clarabel.DefaultSolver(*problem, [clarabel.NonnegativeConeT(len(bounds))], settings).solve()
    assert str(solution.status).endswith("Solved")
    return np.array(solution.x)


def order_by_qp(chances, levels, costs):
    """The paper's program: the order, and each level's shortage and surplus."""
    ones, eye, none = np.ones((len(levels), 1)), np.eye(len(levels)), np.zeros((len(levels),) * 2)
    prices = np.vstack([costs.order, np.outer(chances, costs.shortage), np.outer(chances, costs.surplus)])
    rows = np.vstack([np.block([[-ones, -eye, none], [ones, none, -eye]]), -np.eye(len(prices))])
    return solve_qp(2 * prices[:, 1], prices[:, 0], rows, np.r_[-levels, levels, np.zeros(len(prices))])[0]


def point_layer(costs):
    return OrderLayer(torch.tensor(LEVELS), torch.tensor(LEVELS), costs)


@pytest.mark.parametrize("costs", PRICES)
def test_the_order_is_a_qp_solvers(costs):
    chances = np.random.default_rng(0).dirichlet(np.full(5, 0.5), 60)
    wanted = [order_by_qp(row, LEVELS, costs) for row in chances]
    assert point_layer(costs)(torch.tensor(chances)).numpy() == pytest.approx(wanted, abs=1e-5)


def test_orders_that_were_worked_out_by_hand():
    chances = torch.tensor([[0.2] * 5, [0, 0, 0, 0, 1]], dtype=torch.float64)
    orders = point_layer(Costs())(chances)
    assert orders.tolist() == pytest.approx([104 / 11, 18.75])
    expected = (chances * Costs().of(orders[:, None], torch.tensor(LEVELS))).sum(dim=1)
    assert expected.tolist() == pytest.approx([476.6909, 587.5])


@pytest.mark.parametrize(("costs", "tolerance"), [(PRICES[1], 0.02), (PRICES[0], 0.1)])
def test_a_wide_level_is_like_many_points_across_it(costs, tolerance):
    low, high = np.array([0.0, 0, 2, 3, 5]), np.array([0.0, 2, 3, 5, 7])
    points = np.linspace(low, high, 101)[1::2].T.ravel()
    chances = np.random.default_rng(1).dirichlet(np.ones(5), 6)
    wanted = [order_by_qp(row.repeat(50) / 50, points, costs) for row in chances]
    layer = OrderLayer(torch.tensor(low), torch.tensor(high), costs)
    assert layer(torch.tensor(chances)).numpy() == pytest.approx(wanted, abs=tolerance + 1e-6)


@pytest.mark.parametrize("width", [0, 0.9])
def test_the_order_passes_gradcheck(width):
    layer = OrderLayer(torch.tensor(LEVELS), torch.tensor(LEVELS + width), Costs())
    chances = torch.tensor(np.random.default_rng(2).dirichlet(np.ones(5), 12), requires_grad=True)
    assert torch.autograd.gradcheck(layer, chances)
    assert torch.autograd.grad(layer(chances).sum(), chances)[0].any(dim=1).sum() >= 4


def rough_days(count, hours, ramp):
    """Means, deviations and limits. The third limit is 0, as for an hour that the clock skips."""
    generator = np.random.default_rng(3)
    mean = 2 + generator.normal(0, 0.3, (count, hours)).cumsum(axis=1)
    limits = np.tile(ramp * (np.arange(hours - 1) != 2), (count, 1))
    return mean, generator.uniform(0.03, 0.3, (count, hours)), limits


def schedule_by_qps(mean, sigma, limits, costs):
    """The paper's sequential QPs, in short steps until they settle."""
    change, plan = np.diff(np.eye(len(mean)), axis=0), np.full_like(mean, mean.mean())
    both, rows = costs.shortage + costs.surplus, np.vstack([change, -change])

    def slope(plan):
        return both * stats.norm.cdf(plan, mean, sigma) - costs.shortage + 2 * costs.mismatch * (plan - mean)

    for _ in range(200):
        curvature = both * stats.norm.pdf(plan, mean, sigma) + 2 * costs.mismatch
        step = solve_qp(curvature, slope(plan), rows, np.r_[limits, limits] - rows @ plan)
        if np.abs(step).max() < 1e-6:
            return plan + step
        shares = 0.7 ** np.arange(40)
        plan = plan + step * shares[np.argmax(slope(plan + np.outer(shares, step)) @ step <= 0)]
    raise AssertionError("the reference did not settle")


@pytest.mark.parametrize("costs", [schedule_layer.Costs(), schedule_layer.Costs(1, 4, 0.1)])
@pytest.mark.parametrize("ramp", [0.02, 0.15, 0.4, 9])
def test_the_schedule_is_that_of_sequential_qps(ramp, costs):
    days = rough_days(6, 24, ramp)
    plans = best_schedule(*map(torch.tensor, days), costs).numpy()
    wanted = np.array([schedule_by_qps(*day, costs) for day in zip(*days, strict=True)])
    assert plans == pytest.approx(wanted, abs=1e-5)
    assert (np.abs(np.diff(plans)) <= days[2] + 1e-12).all()
    assert np.isclose(np.abs(np.diff(plans)), ramp).any() == (ramp < 9)


@pytest.mark.parametrize("ramp", [0.15, 9])
def test_the_schedule_passes_gradcheck(ramp):
    mean, sigma, limits = map(torch.tensor, rough_days(2, 7, ramp))
    inputs = mean.requires_grad_(), sigma.requires_grad_()
    assert torch.autograd.gradcheck(
        lambda *days: best_schedule(*days, limits, schedule_layer.Costs()), inputs
    )
