"""Small datasets with known answers, for the tests and the benchmarks of effects."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import expit

import bnppl as bn
from tests.linear_model import LINEAR

FLAT_PRIORS = bn.Priors(slope=1e3, intercept=1e3, sigma=1e3, dispersion=1e3, autoscale=False)
FLAT_FAMILIES = (
    "gaussian",
    "lognormal",
    "bernoulli",
    "poisson",
    "negative_binomial",
    "categorical",
    "binomial",
    "ordinal",
    "gamma",
    "beta",
    "zero_inflated_poisson",
)
BINARY_EDGES = [("a", "b"), ("a", "c"), ("b", "c"), ("c", "d"), ("b", "d")]


def simulate_regression_data(family, row_count=600, seed=0):
    """Return data, settings and terms for `y` on numeric `x`, binary `b` and 3-level `g`."""
    rng = np.random.default_rng(seed)
    x, b, g = (
        rng.normal(5, 2, row_count),
        rng.integers(2, size=row_count),
        rng.integers(3, size=row_count),
    )
    terms = np.column_stack([np.ones(row_count), x, b, g == 1, g == 2])
    eta = terms @ [-1.2, 0.25, 0.6, -0.5, 0.4]
    size, noise = rng.integers(3, 20, row_count), rng.normal(size=row_count)
    y = {
        "gaussian": 100 + 20 * (eta + noise),
        "lognormal": np.exp(eta + 0.5 * noise),
        "student_t": eta + rng.standard_t(4, row_count),
        "bernoulli": rng.binomial(1, expit(eta)),
        "diagnostic_test(0.9, 0.95)": rng.binomial(1, 0.05 + 0.85 * expit(eta)),
        "poisson": rng.poisson(size * np.exp(eta)),
        "negative_binomial": rng.poisson(np.exp(eta + 1) * rng.gamma(2, 0.5, row_count)),
        "categorical": np.argmax(
            np.outer(eta, [0, 1, -0.7]) + rng.gumbel(size=(row_count, 3)), axis=1
        ),
        "binomial": rng.binomial(size, expit(eta)),
        "ordinal": np.digitize(eta + rng.logistic(size=row_count), [-1, 0.3, 1.5]),
        "gamma": np.exp(eta) * rng.gamma(4, 0.25, row_count),
        "beta": rng.beta(10 * expit(eta), 10 * expit(-eta)),
        "weibull": np.exp(eta) * rng.weibull(1.5, row_count),
        "zero_inflated_poisson": rng.poisson(np.exp(eta + 1)) * (rng.random(row_count) < 0.7),
    }[family]
    data = pd.DataFrame({"x": x, "b": b, "g": np.array(list("pqr"))[g], "y": y})
    settings = {"families": {"y": family}}
    if auxiliary_kind := {"poisson": "offsets", "binomial": "trials"}.get(family):
        data["size"], settings[auxiliary_kind] = size, {"y": "size"}
    if family == "weibull":
        data["y"], data["lost"], settings["censored"] = np.minimum(y, 3), y > 3, {"y": "lost"}
    return data, settings, terms


def fit_maximum_likelihood(family, data, terms):
    """Return the slopes and standard errors from statsmodels, in the order of `bn.effects`."""
    import statsmodels.api as sm
    from statsmodels.miscmodels.ordinal_model import OrderedModel
    from statsmodels.othermod.betareg import BetaModel

    y, size, options = data["y"].to_numpy(), data.get("size"), {"disp": 0, "maxiter": 500}
    gamma = sm.families.Gamma(sm.families.links.Log())
    result = {
        "gaussian": lambda: sm.OLS(y, terms).fit(),
        "lognormal": lambda: sm.OLS(np.log(y), terms).fit(),
        "bernoulli": lambda: sm.Logit(y, terms).fit(**options),
        "poisson": lambda: sm.Poisson(y, terms, exposure=size.to_numpy()).fit(**options),
        "negative_binomial": lambda: sm.NegativeBinomial(y, terms).fit(**options),
        "categorical": lambda: sm.MNLogit(y, terms).fit(**options),
        "binomial": lambda: sm.GLM(np.c_[y, size - y], terms, sm.families.Binomial()).fit(),
        "ordinal": lambda: OrderedModel(y, terms[:, 1:], distr="logit").fit(
            method="bfgs", **options
        ),
        "gamma": lambda: sm.GLM(y, terms, gamma).fit(
            method="newton", scale=_estimate_gamma_scale(y, terms)
        ),
        "beta": lambda: BetaModel(y, terms).fit(**options),
        "zero_inflated_poisson": lambda: sm.ZeroInflatedPoisson(y, terms).fit(**options),
    }[family]()
    start = {"ordinal": 0, "zero_inflated_poisson": 2}.get(family, 1)
    return (np.asarray(v)[start : start + 4].T.ravel() for v in (result.params, result.bse))


def _estimate_gamma_scale(y, terms):
    """Return the maximum-likelihood dispersion, since statsmodels would use Pearson's."""
    import statsmodels.api as sm
    from scipy.stats import gamma

    means = sm.GLM(y, terms, sm.families.Gamma(sm.families.links.Log())).fit().mu
    return float(1 / gamma.fit(y / means, floc=0)[0])


def compare_with_statsmodels(family, row_count=600, seed=0):
    """Return the maximum relative error of a slope (over max(|slope|, SE)), and of an SE."""
    data, settings, terms = simulate_regression_data(family, row_count, seed)
    model = bn.Model(data, priors=FLAT_PRIORS, **LINEAR, **settings)
    fit = bn.fit(model, "~y|x:b:g", "laplace", random_seed=seed)
    table = bn.effects(fit)
    slopes, errors = fit_maximum_likelihood(family, data, terms)
    estimates = table["estimate"] if family == "gaussian" else np.log(table["estimate"])
    posterior_sds = fit["posterior"]["y|slopes"].std(["chain", "draw"]).values.ravel()
    slope_errors = np.abs(estimates.to_numpy() - slopes) / np.maximum(np.abs(slopes), errors)
    return slope_errors.max(), np.abs(posterior_sds / errors - 1).max()


def simulate_binary_data(row_count=800, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.binomial(1, 0.4, row_count)
    b = rng.binomial(1, expit(-0.5 + 1.5 * a))
    c = rng.binomial(1, expit(-1 - 1.2 * a + 2 * b))
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": rng.binomial(1, expit(-1 + 1.8 * c - b))})


def enumerate_states(fit, do=frozendict()):
    """Return every state of the binary network, and its probability in each posterior draw."""
    posterior = fit["posterior"].to_dataset().stack(sample=["chain", "draw"])
    states = pd.DataFrame(itertools.product([0, 1], repeat=4), columns=list("abcd"))
    joint = np.ones((16, posterior.sizes["sample"]))
    for node, column in states.items():
        eta = posterior[f"{node}|intercept"].values
        if f"{node}|slopes" in posterior:
            slopes = posterior[f"{node}|slopes"]
            eta = eta + states[slopes[f"{node}|term"].values].to_numpy() @ slopes.values
        probability = do[node] if node in do else expit(eta)
        joint *= np.where(column.to_numpy()[:, None], probability, 1 - probability)
    return states, joint


def build_small_model(seed=0):
    """Return a model of 41 rows by 14 mixed columns, one with only two events."""
    rng = np.random.default_rng(seed)
    cause = rng.normal(size=41)
    columns = {f"x{i}": cause * (i % 2) + rng.normal(size=41) for i in range(4)}
    columns |= {f"b{i}": rng.binomial(1, expit(cause * i)) for i in range(5)}
    columns |= {f"n{i}": rng.poisson(np.exp(1 + cause * i / 2)) for i in range(2)}
    columns["skewed"] = np.exp(cause + rng.normal(size=41))
    columns["kind"] = rng.choice(list("pqr"), 41)
    columns["rare"] = (cause >= np.sort(cause)[-2]).astype(int)
    families = {"n0": "negative_binomial", "n1": "poisson", "skewed": "lognormal"}
    return bn.Model(pd.DataFrame(columns), families)


PRIOR_SCALE = 0.7
NARROW_PRIORS = bn.Priors(slope=PRIOR_SCALE, intercept=PRIOR_SCALE, autoscale=False)


def simulate_from_prior(family, rng, group_count=12, group_size=12, slope_count=4):
    """Draw parameters from `NARROW_PRIORS`, then grouped data. Return the model and true values."""
    farm = np.repeat(np.arange(group_count), group_size)
    while True:
        x = (
            rng.normal(size=(len(farm), slope_count)) * 0.5
            + rng.normal(size=(group_count, slope_count))[farm] * 0.5
        )
        true_values, group_sd, auxiliary = (
            rng.normal(0, PRIOR_SCALE, slope_count + 1),
            *rng.exponential(size=2),
        )
        eta = true_values[0] + x @ true_values[1:] + rng.normal(0, group_sd, group_count)[farm]
        y = {
            "gaussian": lambda eta, s: rng.normal(eta, s),
            "bernoulli": lambda eta, s: rng.binomial(1, expit(eta)),
            "poisson": lambda eta, s: rng.poisson(np.exp(eta)),
            "negative_binomial": lambda eta, s: rng.poisson(
                np.exp(eta) * rng.gamma(s**-2, s**2, len(eta))
            ),
        }[family](eta, auxiliary)
        if np.ptp(y):
            break
    data = pd.DataFrame(x).add_prefix("x").assign(y=y, farm=farm)
    names = list(data.columns[:slope_count])
    model = bn.Model(
        data, {"y": family}, group="farm", adjust=names, priors=NARROW_PRIORS, levels={"y": None}
    )
    return model, dict(zip([*names, "sd(farm)"], [*true_values[1:], group_sd], strict=True))


def check_coverage(family, rng):
    """Return whether each 95% interval covers its true value: the slopes, then the group SD."""
    model, true_values = simulate_from_prior(family, rng)
    table = bn.effects(bn.fit(model, [], "laplace", random_seed=rng), split=False).loc["y"]
    is_covered = []
    for term, value in true_values.items():
        row = table.loc[term]
        value = np.exp(value) if "ratio" in row["measure"] else value
        is_covered.append(row["lower"] <= value <= row["upper"])
    return is_covered
