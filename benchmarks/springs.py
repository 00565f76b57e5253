"""The spring chain: envpg against per-episode perturbation, and against Optuna around our own PPO.

    python benchmarks/springs.py [--tune]        needs optuna

Every design is scored by its exact cost under the optimal controller.
"""

from dataclasses import replace

import numpy as np
from common import TUNING_SEED, parser, side_by_side
from riccati import OPTIMUM, riccati_cost
from spring_chain import problem

import envpg

BUDGETS = 31_250, 62_500, 125_000, 250_000, 500_000
# The per-episode baseline: its first perturbation, first design step, share of greedy lanes, and lanes.
GRID = [(spread, rate, 0, lanes) for spread, rate in ((0.02, 0.03), (0.05, 0.05)) for lanes in (8, None, 64)]
GRID += [(0.02, 0.08, 0, None), (0.1, 0.08, 0.5, None)]
TUNED = 0.05, 0.05, 0, 64
TRIAL_STEPS = 20_000


def excess(cost):
    return 100 * (cost / OPTIMUM - 1)


def run(baseline, budget, seed):
    """How far the design, and its own policy, are above the optimum. No baseline means our defaults."""
    method = None
    if baseline:
        spread, rate, share, lanes = baseline
        knobs = envpg.Knobs(0.2, spread, rate, 1e-2), envpg.Knobs(0.01, spread / 5, rate / 30, 3e-3)
        method = envpg.Learn(
            envpg.PPO(lanes=lanes, greedy_share=share),
            perturb="episode",
            annealing=envpg.Annealing(*knobs, warm_up=0.05),
        )
    solution = envpg.solve(problem, method, steps=budget, seed=seed)
    own = envpg.evaluate(problem, solution.design, solution.policy, steps=1_500_000, seed=seed + 1).cost
    return excess(riccati_cost(solution.design)), excess(own), solution.seconds


def outer_search(budget, seed):
    """TPE with median pruning. A trial trains PPO at a fixed design, and all are measured on one seed."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=5)
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True), pruner=pruner
    )
    spent, marks = 0, {}

    def design_of(values):
        return {name: np.array([values[f"{name}{i}"] for i in range(4)]) for name in problem.design}

    def objective(trial):
        nonlocal spent
        for name, kind in problem.design.items():
            for i in range(4):
                trial.suggest_float(f"{name}{i}", kind.low[i], kind.high[i])
        fixed = {name: envpg.Real(value, value) for name, value in design_of(trial.params).items()}
        costs = []

        def watch(record):
            nonlocal spent
            costs.append(record.cost)
            if len(costs) % 20 == 0:
                trial.report(np.mean(costs[-20:]), len(costs))
                if trial.should_prune():
                    spent += record.simulator_steps
                    raise optuna.TrialPruned

        plain = envpg.Learn(envpg.PPO(greedy_share=0), mirrored=False)
        solution = envpg.solve(
            replace(problem, design=fixed), plain, steps=TRIAL_STEPS, seed=seed, callback=watch
        )
        spent += solution.simulator_steps
        return solution.cost

    for mark in (budget // 4, budget // 2, budget):
        while spent < mark:
            study.optimize(objective, n_trials=1)
        marks[mark] = round(excess(riccati_cost(design_of(study.best_params))), 2)
    return marks, len(study.trials)


def report(rows, seeds):
    results = side_by_side(run, [(*row, seed) for row in rows for seed in seeds])
    medians = {}
    for baseline, budget in rows:
        found = np.array([next(results) for _ in seeds])
        design, own, seconds = medians[baseline, budget] = np.median(found, axis=0)
        name = f"per episode {baseline}" if baseline else "envpg"
        print(
            f"{name}, {budget:,} steps: design {design:.2f}% {found[:, 0].round(2)}, "
            f"policy {own:.2f}%, {seconds:.0f} s",
            flush=True,
        )
    return medians


def main():
    arguments = parser(__doc__, seeds=3)
    arguments.add_argument("--tune", action="store_true")
    arguments.add_argument("--budgets", type=int, nargs="+", default=BUDGETS)
    arguments.add_argument("--no-optuna", action="store_true")
    options = arguments.parse_args()
    if options.tune:
        report([(baseline, 250_000) for baseline in GRID], range(TUNING_SEED, TUNING_SEED + 3))
        return
    medians = report(
        [(baseline, budget) for baseline in (None, TUNED) for budget in options.budgets], options.seeds
    )
    if options.no_optuna:
        return
    ours = next(
        budget for budget in options.budgets if medians[None, budget][0] <= 1 or budget == options.budgets[-1]
    )
    for marks, trials in side_by_side(outer_search, [(10 * ours, seed) for seed in options.seeds]):
        print(f"Optuna, {trials} trials: % above the optimum by steps {marks}", flush=True)


if __name__ == "__main__":
    main()
