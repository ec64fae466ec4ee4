"""Proposes strengths with Optuna. Its choices follow from the seed, so a second run retraces them from the cache."""

import warnings
from collections.abc import Sequence

import optuna

from privplat.core.config.chain import Chain
from privplat.core.interface.data import Rows
from privplat.core.interface.plugin import Plugin
from privplat.tuning.candidates import Candidate
from privplat.tuning.trials import Bench

FIRST_PLACES = (0.25, 0.55, 0.85)
"""Where each candidate is tried first, between the weakest and the strongest end of its ranges."""
ROUNDS, IN_A_ROUND = 3, 6
MOST_CONFIRMED = 4
"""In one round."""
WORTH_CONFIRMING = 0.01
"""Of utility, beyond the best so far."""


def search(bench: Bench, start: Sequence[Plugin], candidates: Sequence[Candidate], given: Rows, seed: int) -> None:
    """Its results are the bench's trials."""
    ranges = [candidate.ranges(given) for candidate in candidates]
    searched = [number for number, own in enumerate(ranges) if own]
    asked: list[tuple[optuna.Trial, Chain]] = []

    def chain_of(trial: optuna.Trial) -> Chain:
        number = trial.suggest_categorical("candidate", searched)
        places = {key: trial.suggest_float(f"{number} {key}", 0, 1) for key in ranges[number]}
        values = {key: weak * (strong / weak) ** places[key] for key, (weak, strong) in ranges[number].items()}
        return Chain.of([*start, *candidates[number].at(values)])

    def settle(chains: Sequence[Chain]) -> None:
        bench.screen(chains)
        for _ in range(MOST_CONFIRMED):
            best = max((one.utility for one in bench.trials.values() if one.whole and one.holds), default=-1)
            waiting = [one for one in bench.trials.values() if one.holds and one.utility > best + WORTH_CONFIRMING]
            if not waiting:
                break
            bench.confirm(max(waiting, key=lambda one: one.utility))

    settle([Chain.of([*start, *one.defenses]) for one, own in zip(candidates, ranges, strict=True) if not own])
    for round_ in range(ROUNDS + 1) if searched else ():
        # A new study in each round, since the whole suite can overturn what an earlier trial reported.
        study = _study(seed + round_)
        for trial, chain in asked:
            merit = bench.trials[chain.label].merit
            study.add_trial(
                optuna.trial.create_trial(params=trial.params, distributions=trial.distributions, value=merit)
            )
        first = [(number, place) for number in searched for place in FIRST_PLACES] * (round_ == 0)
        for number, place in first:
            study.enqueue_trial({"candidate": number} | {f"{number} {key}": place for key in ranges[number]})
        trials = [study.ask() for _ in range(len(first) or IN_A_ROUND)]
        asked += (new := [(trial, chain_of(trial)) for trial in trials])
        settle([chain for _, chain in new])


def _study(seed: int) -> optuna.Study:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):  # Of experimental options.
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=0, seed=seed % 2**32, constant_liar=True, multivariate=True, group=True
            )
        return optuna.create_study(sampler=sampler, direction="maximize")
    finally:
        optuna.logging.set_verbosity(before)
