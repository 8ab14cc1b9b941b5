"""The formulas of docs/model.md in plain float64, sharing no code with the kernels."""

import numpy as np

from stream_lfm.model.params import COUNT


def solve_user(table, items, values):
    """The (ranking, rating) factors of one user; the rating part is None for implicit feedback."""
    params, counts = table.params, np.full(len(items), len(items))
    core = table.rows[table.rows[:, COUNT] > 1][:, params.ranking].astype(np.float64)
    return _solve(params, table.rows[items], values, counts, core.T @ core, len(core))


def solve_item(params, user_rows, values, user_count):
    """The same for one item, given the row of each entry's user."""
    gram = np.reshape(params.user_gram, (params.factors, -1)) * user_count / params.user_count
    return _solve(params, user_rows, values, user_rows[:, COUNT], gram, round(params.core_users * user_count))


def _solve(params, others, values, user_counts, gram, other_count):
    others, values, n = others.astype(np.float64), np.asarray(values, np.float64), len(values)
    weights = (np.maximum(user_counts, 1) / params.usual_history) ** -0.4 * (others[:, COUNT] != 1)
    if params.explicit:
        low, high = (
            min(params.low, params.mean - 1.5 * params.scale),
            max(params.high, params.mean + 1.5 * params.scale),
        )
        z = (values.clip(low, high) - params.mean) / params.scale
        targets = np.clip(1 + z / 2, -1, 3)
    else:
        weights = weights * (values > 0) * (0.75 + 0.25 * np.log2(1 + (values / params.mean).clip(0, 1000)))
        targets = np.ones(n)
    y = others[:, params.ranking]
    ridge = 0.5 + 0.007 * params.ranking_strength * (n + 0.3 * other_count)
    system = 0.3 * gram + (y.T * weights) @ y + ridge * np.eye(params.factors)
    ranking = np.linalg.solve(system, y.T @ (weights * targets))
    if not params.explicit:
        return ranking, None
    y = others[:, params.rating].copy()
    targets, y[:, -1] = z - y[:, -1], 1
    ridges = [(6 + 0.05 * n) * params.rating_strength] * (params.factors - 1) + [3]
    return ranking, np.linalg.solve(y.T @ y + np.diag(ridges), y.T @ targets)
