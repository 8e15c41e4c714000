"""Fuzzes the model text: `python benchmarks/fuzz.py [--minutes 10] [--sample]`.

Models come from a grammar, and half of them are then mutated. Each must end in a `ModelError`, or
give results that agree with one another. With `--sample` the valid ones are also traced and
sampled, in a child process, since XLA can abort. `--first N --count 1` repeats model N.
"""

import argparse
import collections
import contextlib
import itertools
import random
import re
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd

import jbayes
from jbayes import prediction
from jbayes.compiler import REWRITES, compile_model
from jbayes.language import build
from jbayes.language.shorthands import SHORTHANDS
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.functions import FUNCTIONS
from jbayes.posterior.draws import Posterior
from jbayes.snapshot import Draws

# `<kind>` is any choice of that kind. `$` is the shape at hand, which a lower-case word can fix:
# one value, a value for each row, three values or a value for each level of g.
GRAMMAR = {
    "real": """<leaf> | <leaf> | <real> + <real> | <real> * <real> | (<real> - <real>) | -<leaf>
        | <real> / <positive> | (<real>)^2 | log(<positive>) | log1p(<positive>) | expm1(<share>)
        | log10(<positive>) | sin(<real>) | cos(<real>) | tanh(<real>) | logit(<share>)
        | probit(<share>) | clip(<real>, -1, <positive>) | min(<real>, <real>) | max(<real>, 0)
        | where(<flag>, <real>, <real>) | (<real> if <flag> else <real>) | <real:one>
        | logsumexp([<real>, <real>], axis=0) | logpdf(<Real>, <real>) | logcdf(<Real>, <real>)
        | sum(stack([<real>, <real>], axis=-1), axis=-1) | <count> // 2 | <count> % 3""",
    "positive": """2 | 0.5 | <~Positive> | <~Positive> | <~Positive:one> | exp(<leaf>)
        | softplus(<real>) | sqrt(<positive>) | (abs(<real>) + 1) | <share>^<positive>""",
    "share": "0.3 | <~Share> | <~Share:one> | invlogit(<real>) | invprobit(<leaf>)",
    "count": "3 | <~Count> | <~Count:one> | (<flag> + <flag>)",
    "flag": """<~Flag> | (<leaf> > 0) | (not <flag>) | (<flag> and <flag>) | (<flag> or <flag>)
        | (-1 < <leaf> <= 1) | (<count> == 2)""",
    "simplex": """[0.2, 0.3, 0.5] | <~Simplex:three> | softmax(<vector:three>)
        | stick_breaking([<share:one>, <share:one>])""",
    "vector": "<~Real> | <~Vector> | (<~Vector> * <positive:one>)",
    "leaf:one": """0 | -1.5 | pi | K | <~Real> | <~Real> | <~Real> | <=real> | <count>
        | <vector:three>[-1] | <vector:three>[<~Pick>] | <vector:levels>["a"] | sum(<vector:levels>)
        | mean(<vector:row>) | std(<vector:three>) | max(<vector:three>) | min(x) | len(x)
        | dot(<vector:three>, <simplex>) | sum(diff(<vector:three>)) | <~Factor:square>[1, 0]""",
    "leaf:row": """x | x | y | big | flag | (g == "a") | isnan(hole) | <hole> | <=real> | <~Real>
        | <vector:levels>[g] | <vector:levels>[g] | <~Real:one> * x | <~Real:one> + <=real>
        | <vector:three>[code] | <vector:three>[<~Pick>] | X @ <vector:three> | center(x)
        | standardize(X) @ <vector:three> | <~Vector:table>[g, 1] | <~Real:table>[g, code]
        | cumsum(<vector>) | arange(len(x)) | <~Process:levels>[g] | twice(<leaf>)
        | <~Real:days>[day] | <~Real:teams>[g] | concat([0, diff(<vector>)])
        | <~Real:levels>[<who>] | decay(<~Share:one>, <vector>)""",
    "leaf:three": """[1, 0, -1] | <vector> | <=real> | [<real:one>, 0, <real:one>] | arange(3)
        | cumsum(<simplex>) | concat([0, <vector>[1:]]) | <~Factor:square> @ <vector>
        | <vector>[::-1] | diag(<~Factor:square>) | X.T @ <vector:row> | mean(X, axis=0)""",
    "leaf:levels": "<vector> | <=real> | <real:one> | level * <~Real:one> | <~Process>",
    "Real": """Normal(<real>, <positive>) | Normal(<real>, <positive:one>) | Normal(0, 1)
        | Normal(0, tau=<positive:one>) | StudentT(<positive>, <real>, <positive>)
        | Cauchy(<real>, 1) | Laplace(<real>, <positive>) | Logistic(<real>, <positive>)
        | Gumbel(<leaf>, <positive>) | (<Real> if <flag> else <Real>) | <Other>""",
    "Other": """Flat() | VonMises(0, <positive>) | Uniform(-20, 20 + <positive>)
        | Truncated(<Real>, lower=-9, upper=9 + <positive>) | Censored(<Real>, lower=-9)
        | Mixture(<simplex>, [<Real>, <Real>, <Real>])
        | Mixture(<simplex>, Normal(<vector:three>, <positive:one>))""",
    "Positive": """HalfNormal(<positive>) | HalfNormal(1) | HalfStudentT(3, <positive>) | HalfFlat()
        | HalfCauchy(1) | LogNormal(<real>, <positive>) | Exponential(<positive>)
        | Gamma(<positive>, <positive>) | InverseGamma(2, <positive>) | Truncated(<Real>, lower=0)
        | Weibull(shape=<positive>, scale=<positive>) | Pareto(alpha=<positive>, m=0.01)""",
    "Share": """Beta(<positive>, <positive>) | Beta(1, <positive:one>) | Uniform(0, 1)
        | Truncated(<Positive>, upper=1)""",
    "Count": """Poisson(<positive>) | Binomial(9, <share>) | Binomial(9, logit_p=<real>)
        | Geometric(<share>) | NegativeBinomial(mu=<positive>, alpha=<positive>)
        | BetaBinomial(n=9, alpha=<positive>, beta=2) | DiscreteUniform(0, 5 + <count>)
        | ZeroInflated(<Count>, p_zero=<share>) | Truncated(<Count>, upper=9)
        | Censored(<Count>, upper=4) | Mixture(<simplex>, Poisson(exp(<vector:three>)))""",
    "Flag": "Bernoulli(<share>) | Bernoulli(logit_p=<real>) | Bernoulli(<flag> * <share>)",
    "Pick": """Categorical(<simplex>) | Categorical(logit_p=[0, <real>, <real>])
        | OrderedLogistic(<real>, <~Cuts:two>) | DiscreteUniform(0, 2)""",
    "Cuts": "Ordered(Normal(0, <positive:one>))",
    "Simplex": "Dirichlet(1) | Dirichlet(<positive:one> * <simplex>)",
    "Factor": "LKJCholesky(n=3, eta=<positive:one>)",
    "Process": "DP(<positive:one>, <Real:one>, K=4)",
    "Vector": """ZeroSumNormal(<positive:one>) | Ordered(<Real:one>) | <Real:one> | <Real:one>
        | GaussianRandomWalk(sigma=<positive:one>, init_dist=<Real:one>)""",
    "Vector:table": """<Real:one> | ZeroSumNormal(1) | MvNormal(<real:three>, chol=<~Factor:square>)
        | MvNormal(0, chol=cholesky(diag(exp(<vector:three>)) + eye(3)))""",
    "line:row": """y ~ <Real> | y ~ Normal(<real> + <real>, <positive:one>) | big ~ <Real>
        | time ~ <Positive> | time ~ Censored(<Positive>, right=flag) | part ~ <Share>
        | k ~ <Count> | flag ~ <Flag> | yes ~ <Flag> | code ~ <Pick> | grade ~ <Pick>
        | X ~ <Vector:table> | Holes ~ MvNormal(<real:three>, chol=<~Factor:square>)
        | Counts ~ Multinomial(6, <simplex>)
        | y ~ MvNormal(<real>, cov=exp(-(x[:, None] - x)^2) + <positive:one> * eye(len(x)))
        | one ~ <Real:one> | level[g] ~ <Real:levels> | target += -(<real>)^2 | hole ~ <Real>""",
}  # fmt: skip
# SELF is the name of the line in which it stands.
DEPENDENCE = {
    "leaf:row": """lag(x * <real>, init=<real:one>) | lag(<~Real>, 2, init=<real>, by=g)
        | lag(SELF, init=0) | (x + tanh(lag(SELF * <leaf>, 2, init=<real:one>, by=h)))
        | <vector:three>[lag(code, init=1)] | lag(<~Real:days>, init=0)[day]
        | <vector:three>[<~Chain>] | lag(<~Chain>, init=0) | (arange(len(x)) < <~Switch:one>)
        | <~Series> | <~Field:levels>[g] | ode(relax, [<real:one>, 1], abs(x), <share:one>)[:, 0]
        | ode(relax, <real:one>, x, <~Share:levels>[g], t0=min(x), by=g)[:, 0] | <~Smooth>""",
    "line:row": """y ~ Normal(<real:one> * lag(y), <positive>) | code ~ <Chain> | who ~ <Chain>
        | hole ~ Normal(<real> + lag(hole * <leaf>, init=0, by=g), <positive>)
        | k ~ Poisson(<positive> + lag(k, init=1))
        | yes ~ Bernoulli(<share> if lag(yes) == "no" else 0.5)
        | Holes ~ MvNormal(lag(Holes, init=0) @ <~Factor:square>, chol=<~Factor:square>)
        | y ~ AR(<share:one>, <positive:one>, mu=<real>) | hole ~ AR([0.5, -0.2], <positive>)
        | y ~ AR(<share>, <positive>, by=g, along=arange(len(x)))
        | y ~ GaussianRandomWalk(sigma=<positive>, mu=<real>, by=g)""",
    "Vector": "AR(<share:one>, <positive:one>, <real:one>) | AR([0.5, -<share:one> / 2], 1)",
    "Series": "AR(<share>, <positive>, by=g) | GaussianRandomWalk(sigma=<positive>, by=g)",
    "Chain": """Markov(<~Dirichlet:steps>) | Markov(<~Dirichlet:steps>, start=<simplex>, by=g)
        | Markov([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
        | Markov(softmax(<~Real:steps> * x[:, None, None]))""",
    "Smooth": """Spline(<input>, <positive:one>) | Spline(<input>, 1, k=4, by=g)
        | Spline(<input>, <positive:one>, period=2.5) | Spline(<hole>, 1, by=<who>)
        | GP(<input>, <positive:one>, <positive:one>, kernel=<kernel>)
        | GP(<input>, <~Positive:levels>[g], 1, by=g) | GP([x, time], [1, <positive:one>], 1)
        | GP(X, <positive:three>, 1, kernel=<kernel>) | GP(<input>, <positive:one>, 1, period=3)""",
    "input": "x | time | big | day | log(time) | arange(len(x))",
    "kernel": '"expquad" | "matern52" | "matern32" | "exponential"',
    "Switch": "DiscreteUniform(0, 20)",
    "Field": "ICAR(borders, <positive:one>)",
}  # fmt: skip
GRAMMAR |= {k: f"{GRAMMAR[k]} | {v}" if k in GRAMMAR else v for k, v in DEPENDENCE.items()}
AXES = {
    "one": "", "row": "[len(x)]", "two": "[2]", "three": "[3]", "levels": "[g]", "square": "",
    "table": "[g, 3]", "days": "[day]", "teams": "[levels(g, h)]", "steps": "[3, 3]",
}  # fmt: skip
IMPUTED = {"hole": "hole ~ <Real>", "who": "who ~ Categorical(<~Dirichlet:levels>)"}
GRAMMAR |= {"Dirichlet": "Dirichlet(1)"}
WORDS = [
    *DISTRIBUTIONS, *FUNCTIONS, *SHORTHANDS, *"~=+-*/@^%<>()[],:.`\"#\n;", "+=", "==", "**", "...",
    "None", "True", "if", "else", "not", "and", "inf", "0", "1", "-1", "1e308", "1e-320",
    "10**9", '"a"', "[]", "()", ".T", "[0]", "[:, None]", "axis=", "λ", "lambda", "target",
    "df", "df.columns",
]  # fmt: skip


def decay(rate, values):
    return jax.lax.scan(lambda level, value: (rate * level + value,) * 2, 0.0, values)[1]


SCOPE = {"K": 3, "twice": lambda value: 2 * value, "decay": decay}
SCOPE |= {"relax": lambda t, state, rate: -rate * state}
SCOPE |= {"borders": {"a": ["b"], "b": ["d"], "c": [], "d": []}}


def table(rows: int, seed: int) -> list:
    """Odd but legitimate data: few rows, gaps, nullable types, labels of every kind."""
    rng = np.random.default_rng(seed)
    code, gaps = np.arange(rows) % 3, np.arange(rows) % 4 == 1
    g = np.array(["a", "c", "b"])[code]
    X = rng.normal(size=(rows, 3))
    df = pd.DataFrame({
        "x": rng.normal(size=rows).round(), "y": rng.normal(size=rows), "g": g, "code": code,
        "h": rng.choice(["a", "z"], rows), "level": code * 0.5, "big": rng.normal(3e6, 1e5, rows),
        "time": rng.gamma(2, size=rows), "part": rng.beta(2, 2, rows),
        "k": pd.Series(rng.integers(5, size=rows), dtype="Int64").mask(gaps),
        "flag": rng.random(rows) < 0.4, "yes": rng.choice(["no", "yes"], rows),
        "hole": np.where(gaps, np.nan, rng.normal(size=rows)),
        "who": pd.Series(g).mask(gaps), "day": pd.Timestamp("2020") + pd.to_timedelta(code, "D"),
        "grade": pd.Categorical.from_codes(rng.integers(3, size=rows), list("LMH"), ordered=True),
    })  # fmt: skip
    holes = np.where(rng.random(X.shape) < 0.2, np.nan, X)
    counts = rng.multinomial(6, [0.2, 0.3, 0.5], rows)
    return [{"df": df}, {"X": X, "Holes": holes, "Counts": counts, "one": 0.7}]


class Writer:
    """Expands the grammar. `<~Kind>` and `<=kind>` declare a variable and stand for its name."""

    def __init__(self, rng: random.Random) -> None:
        self.rng, self.lines, self.fuel = rng, {}, rng.choice([3, 6, 12, 25])

    def expand(self, text: str, shape: str) -> str:
        def choose(match: re.Match) -> str:
            sign, kind, own = match[1], match[2], match[3] or shape
            if kind in IMPUTED:
                if kind not in self.lines:
                    self.lines[kind] = ""
                    self.lines[kind] = self.expand(IMPUTED[kind], own)
                return kind
            return self.declare(sign, kind, own) if sign else self.pick(kind, own)

        return re.sub(r"<([~=]?)([A-Za-z]+)(?::(\w+))?>", choose, text)

    def pick(self, kind: str, shape: str) -> str:
        shape = shape if f"{kind}:{shape}" in GRAMMAR or f"leaf:{shape}" in GRAMMAR else "one"
        choices = re.split(r"\s+\|\s+", GRAMMAR.get(f"{kind}:{shape}") or GRAMMAR[kind])
        self.fuel -= 1
        if self.fuel < 0:
            choices = sorted(choices, key=lambda choice: choice.count("<"))[: 1 + len(choices) // 3]
        return self.expand(self.rng.choice(choices), shape)

    def declare(self, sign: str, kind: str, shape: str) -> str:
        stem = f"{kind.lower()}_{shape}"
        earlier = [name for name, line in self.lines.items() if line and name.startswith(stem)]
        if earlier and self.rng.random() < 0.3:
            return self.rng.choice(earlier)
        name = f"{stem}{len(self.lines)}"
        self.lines[name] = ""
        value = self.pick(kind, shape).replace("SELF", name)
        self.lines[name] = f"{name}{AXES[shape]} {sign} {value}"
        return name


def mutated(source: str, rng: random.Random) -> str:
    """The text with a word or two replaced, inserted or dropped; mostly like for like."""
    words = re.findall(r"[\w.]+|\s+|.", source)
    names = [*table(1, 0)[0]["df"], "X", "Holes", "one", *filter(str.isidentifier, words)]
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.choice([i for i, word in enumerate(words) if word.strip()])
        alike = next((w for w in (DISTRIBUTIONS, FUNCTIONS) if words[at] in w), names)
        if words[at][0].isalnum() and rng.random() < 0.7:
            words[at] = rng.choice([*alike] if alike is not names else [*names, *WORDS[-25:]])
        else:
            words[at] = rng.choice(["", rng.choice(WORDS), f"{words[at]} {rng.choice(WORDS)} "])
    return "".join(words)


def case(number: int) -> tuple[str, int]:
    """The text of one model, and how many rows its data has."""
    rng = random.Random(number)
    writer, outcomes = Writer(rng), []
    while not writer.lines:
        writer = Writer(rng)
        outcomes = [writer.pick("line", "row") for _ in range(rng.choice([1, 1, 1, 2]))]
    lines = [*writer.lines.values(), *outcomes]
    rng.shuffle(lines)
    source = "\n".join(lines).replace("SELF", "y")
    return mutated(source, rng) if number % 2 else source, rng.choice([1, 2, 3, 7, 7, 7, 40, 40])


def check(number: int, sample: bool = False) -> None:
    """Takes a model through every stage. Anything but a `ModelError` is a fault."""
    source, rows = case(number)
    graph = build(source, table(rows, number), SCOPE)
    compiled = compile_model(graph)
    x, z = compiled.start(np.random.default_rng(number), 3)
    centring = compiled.initial_centring
    density = np.broadcast_to(compiled.fast(compiled.fast.state(x, z, centring)), 3)
    assert np.isfinite(density).all(), "a start has no density"
    alone = compiled.plain(compiled.plain.state(x[1], z[1], centring))
    np.testing.assert_allclose(alone, density[1], 1e-6, 1e-6, err_msg="rewritten or batched")
    assert all(graph.remarks + compiled.notes + graph.prior_constants)
    compile_model(graph, REWRITES)
    posterior = Posterior(compiled, Draws(x[None], z[None], centring), number)
    for name, variable in graph.variables.items():
        assert posterior.array(name).shape == (1, 3, *variable.shape)
        if variable.role == "observed":
            events = np.arange(posterior.likelihood(name)[0].size)
            assert np.isfinite(posterior.log_likelihood(name, events)).all(), "likelihood"
    for new in (None, table(rows, 0), table(5, 0)):
        with contextlib.suppress(jbayes.ModelError):
            prediction.predict(posterior, new)
    with contextlib.suppress(jbayes.ModelError):
        prediction.prior(graph, 3, number)
    if sample:
        check_sampler(source, table(rows, number), number)
    if sample and number % 4 == 0:
        check_gradient(compiled, x[1], z[1], density[1])


def check_sampler(source: str, data: list, seed: int) -> None:
    """The log density inside the compiled sampler is the one that NumPy finds."""
    options = {"draws": 10, "warmup": 20, "chains": 2, "seed": seed, "quiet": True}
    fit = jbayes.fit(source, data, scope=SCOPE, **options)
    draws, density = fit.posterior.draws, fit.compiled.plain
    if "lp" in draws.stats:
        expected = density(density.state(draws.x[0], draws.z[0], draws.centring))
        np.testing.assert_allclose(draws.stats["lp"][0], expected, 1e-6, 1e-6, err_msg="sampled")
    fit.summary()
    fit.diagnose()


def check_gradient(compiled, x: np.ndarray, z: np.ndarray, expected: float) -> None:
    program = compiled.density()
    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(program.run, argnums=1))
        value, gradient = both(program.constants, x, z, compiled.initial_centring)
    np.testing.assert_allclose(value, expected, 1e-6, 1e-6, err_msg="traced")
    assert np.isfinite(gradient).all(), "the gradient is not finite"


def outcome(number: int, sample: bool = False) -> str:
    """Whether the model was "valid" or "refused", or else the fault."""
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", RuntimeWarning)
            check(number, sample)
    except jbayes.ModelError as error:
        return "refused" if str(error) and error.remedy else f"no remedy: {error.cause}"
    except Exception as error:
        own = [
            f for f in traceback.extract_tb(error.__traceback__) if "-packages" not in f.filename
        ]
        return f"{type(error).__name__} in {own[-1].name}: {' '.join(str(error).split())[:150]}"
    return "valid"


def in_children(numbers: range) -> Iterator[tuple[int, str]]:
    """The outcomes with sampling. A child that dies is a fault of the model that it was on."""
    while numbers:
        command = [sys.executable, "-u", __file__, "--child", f"--first={numbers[0]}"]
        command.append(f"--count={min(len(numbers), 100)}")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            try:
                for line in child.stdout:
                    yield numbers[0], line.strip()
                    numbers = numbers[1:]
                if child.wait() and numbers:
                    yield numbers[0], f"the process ended with status {child.returncode}"
                    numbers = numbers[1:]
            finally:
                child.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=10**9)
    parser.add_argument("--sample", action="store_true")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    numbers, end = range(args.first, args.first + args.count), time.time() + 60 * args.minutes
    if args.child:
        for number in numbers:
            print(outcome(number, sample=True))
        return 0
    results = in_children(numbers) if args.sample else ((n, outcome(n)) for n in numbers)
    counts: collections.Counter = collections.Counter()
    for number, result in itertools.takewhile(lambda _: time.time() < end, results):
        kind = re.sub(r"[\d.]+", "#", result)[:70]
        if result not in ("valid", "refused") and not counts[kind]:
            source, rows = case(number)
            print(f"Model {number}, {rows} rows: {result}\n{source}\n", flush=True)
        counts[kind] += 1
    faults = counts.total() - counts["valid"] - counts["refused"]
    print("| Models | Valid | ModelError | Faults |\n|---:|---:|---:|---:|")
    print(f"| {counts.total():,} | {counts['valid']:,} | {counts['refused']:,} | {faults:,} |")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
