"""Generated and mutated models, small and seeded. `benchmarks/fuzz.py` runs them at length."""

from fuzz import case, in_children, outcome


def faults(outcomes):
    return {case(n)[0]: result for n, result in outcomes if result not in ("valid", "refused")}


def test_any_text_gives_a_model_or_a_model_error():
    outcomes = [(number, outcome(number)) for number in range(300)]
    assert not faults(outcomes)
    assert sum(result == "valid" for _, result in outcomes) > 80


def test_valid_models_are_traced_and_sampled():
    outcomes = list(in_children(range(8)))
    assert not faults(outcomes)
    assert sum(result == "valid" for _, result in outcomes) >= 2
