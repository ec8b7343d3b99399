"""The checks of lesson 17, and the statistics that its cells calculate."""

import csv
import difflib
from itertools import combinations

import numpy as np
import pytest
from scipy import stats


def test_rows_needed(tries):
    z = stats.norm.ppf(0.975) + stats.norm.ppf(0.8)
    exercise = tries("rows-needed")
    exercise.right(z**2 * 0.08 / 0.0004)
    exercise.wrong(z**2 * 0.08 / 0.02, "square of the margin")
    exercise.wrong(z**2 * 8 / 2**2, "2 points are 0.02")
    exercise.wrong(z**2 * 0.08 / 2**2, "the margin as a fraction too")
    exercise.wrong(z**2 * 8 / 0.0004, "8% is 0.08")
    exercise.wrong(z**2 * 0.9 / 0.0004, "accuracy is not in the formula")


# The lab. Each rule gets the right rows of a candidate and of the reference, and says yes or no.


def chooser(passes, order=sorted, keeps_unlabelled=False):
    def choose(labels, answers, gpu_hours, reference, margin):
        rows = [row for row, label in enumerate(labels) if label or keeps_unlabelled]
        right = {
            name: np.array([given[row] == labels[row] for row in rows], dtype=int)
            for name, given in answers.items()
        }
        for _, name in order([(cost, name) for name, cost in gpu_hours.items()]):
            if name == reference or passes(right[name], right[reference], margin):
                return name

    return choose


def agresti_min(z):
    def passes(new, old, margin):
        wins, losses, rows = (new > old).sum() + 0.5, (new < old).sum() + 0.5, len(new) + 2
        error = np.sqrt(wins + losses - (wins - losses) ** 2 / rows) / rows
        return (wins - losses) / rows - z * error > -margin

    return passes


def bayesian(new, old, margin):
    counts = [(new > old).sum(), (new < old).sum(), (new == old).sum()]
    draws = np.random.default_rng(0).dirichlet(np.add(counts, 1), 4000)
    return np.quantile(draws[:, 0] - draws[:, 1], 0.025) > -margin


@pytest.mark.parametrize("passes", [agresti_min(1.96), agresti_min(1.645), bayesian])
def test_other_paired_intervals_are_right(passes, tries):
    tries("good-enough").right(chooser(passes), "all 10 cases")


def by_accuracy(new, old, margin):
    return new.mean() >= old.mean() - margin


def by_upper_end(new, old, margin):
    return agresti_min(-1.96)(new, old, margin)


def by_p_value(new, old, margin):
    wins, differing = (new > old).sum(), (new != old).sum()
    return not differing or stats.binomtest(wins, differing, alternative="less").pvalue > 0.05


def unpaired(new, old, margin):
    error = np.sqrt((new.var() + old.var()) / len(new))
    return new.mean() - old.mean() - 1.96 * error > -margin


def with_no_width(new, old, margin):
    return (new - old).mean() - 1.96 * (new - old).std() / np.sqrt(len(new)) > -margin


def swapped(new, old, margin):
    return agresti_min(1.96)(old, new, margin)


def in_both_directions(new, old, margin):
    return agresti_min(1.96)(new, old, margin) and new.mean() - old.mean() < margin


def by_name(costs_and_names):
    return sorted(costs_and_names, key=lambda pair: pair[1])


def with_margin(fixed):
    return lambda new, old, margin: agresti_min(1.96)(new, old, fixed)


@pytest.mark.parametrize(
    ("choose", "words"),
    [
        (chooser(by_accuracy), "60 labelled rows.*too few to tell"),
        (chooser(by_p_value), "60 labelled rows.*too few to tell"),
        (chooser(by_upper_end), "lower end of the interval"),
        (chooser(with_no_width), "still have a width"),
        (chooser(unpaired), "Is your interval paired"),
        (chooser(with_margin(0.05)), "use the argument `margin`"),
        (chooser(agresti_min(1.96), keeps_unlabelled=True), "leave them out"),
        (chooser(agresti_min(1.96), order=list), "take the cheapest"),
        (chooser(agresti_min(1.96), order=by_name), "by `gpu_hours`"),
        (chooser(in_both_directions), "surely better"),
        (chooser(swapped), "candidate minus the reference"),
        (lambda *arguments: 0.5, "one key of `answers`"),
        (lambda labels: "large", "TypeError"),
    ],
)
def test_usual_mistakes_in_the_choice(choose, words, tries):
    tries("good-enough").wrong(choose, words)


def test_the_labs_own_cell_is_not_tried(tries):
    tries("good-enough").not_tried(lambda *arguments: ...)


# The lesson's own functions.


@pytest.fixture(scope="module")
def functions(lesson_cell):
    variables = {"np": np, "stats": stats}
    exec(lesson_cell(17, "def is_right").partition("\nanswers = ")[0], variables)
    exec(lesson_cell(17, "def compare"), variables)
    return variables


def test_kappa_of_a_table_worked_by_hand(functions):
    """They agree on 70%. Chance gives 0.5 x 0.6 + 0.5 x 0.4 = 50%."""
    pairs = 20 * ["yy"] + 5 * ["yn"] + 10 * ["ny"] + 15 * ["nn"] + 9 * [("y", "")]
    assert functions["kappa"](*zip(*pairs, strict=True)) == pytest.approx(0.2 / 0.5)


def test_a_missing_answer_lowers_kappa(functions):
    assert functions["kappa"](["y", "n", "", ""], ["y", "n", "y", "n"]) < 0.5


def test_mcnemars_p_value_of_a_table_worked_by_hand(functions):
    labels = 20 * ["a"] + 5 * [""]
    candidate = 6 * ["b"] + 19 * ["a"]
    result = functions["compare"](labels, candidate, 25 * ["a"])
    assert result["p_value"] == pytest.approx(2 * 0.5**6)
    assert result["difference"] == pytest.approx(-6 / 20)


def simulated_intervals(functions, rows, wins, losses, trials=400):
    generator = np.random.default_rng(0)
    for _ in range(trials):
        gain = generator.choice([1, -1, 0], rows, p=[wins, losses, 1 - wins - losses])
        candidate, reference = np.where(gain < 0, "b", "a"), np.where(gain > 0, "b", "a")
        result = functions["compare"](rows * ["a"], candidate, reference)
        yield result["low"], result["high"]


@pytest.mark.parametrize(
    ("rows", "wins", "losses"), [(15, 0, 0.08), (60, 0.02, 0.1), (280, 0.04, 0.06)]
)
def test_the_interval_holds_the_true_difference(rows, wins, losses, functions):
    intervals = simulated_intervals(functions, rows, wins, losses)
    assert np.mean([low <= wins - losses <= high for low, high in intervals]) > 0.92


@pytest.mark.parametrize("loss", [0, 0.02])
def test_the_formulas_rows_succeed_in_about_four_trials_of_five(loss, functions):
    rows = round(7.85 * 0.1 / (0.05 - loss) ** 2)
    intervals = simulated_intervals(functions, rows, 0.05 - loss / 2, 0.05 + loss / 2)
    assert 0.72 < np.mean([low > -0.05 for low, _ in intervals]) < 0.86


def test_no_ticket_is_a_near_copy_of_another(root):
    with (root / "notebooks/tickets.csv").open(encoding="utf-8", newline="") as file:
        texts = [row["text"].lower().split() for row in csv.DictReader(file)]
    for first, second in combinations(texts, 2):
        assert difflib.SequenceMatcher(None, first, second).quick_ratio() < 0.75, (first, second)
