"""The homework notebooks: the student versions are current, and the checks diagnose mistakes."""

import re
from functools import cache

import nbformat
import pytest

from scripts.student_notebooks import EXAMPLES, create_student_notebook

DDPM, FLOW = "build-your-own.ipynb", "flow-and-guidance.ipynb"


@cache
def read_cells(path):
    notebook = nbformat.read(EXAMPLES / path, 4)
    return {cell.id: cell.source for cell in notebook.cells if cell.cell_type == "code"}


def run_exercise(name, cell_id, source):
    """Run the setup and the preceding solutions of notebook `name`, and then `source`."""
    namespace = {}
    for preceding_id, preceding_source in read_cells(name).items():
        if preceding_id == cell_id:
            break
        if preceding_id == "setup" or preceding_id.endswith("-answer"):
            exec(preceding_source, namespace)
    exec(source, namespace)


def edit_solution(name, exercise, old, new):
    source = read_cells(name)[f"{exercise}-answer"]
    assert old in source
    return source.replace(old, new)


@pytest.mark.parametrize("name", [DDPM, FLOW])
def test_student_notebook_is_current(name):
    actual = nbformat.read(EXAMPLES / "student" / name, 4)
    expected = create_student_notebook(EXAMPLES / name)
    assert actual == expected, "Run `python -m scripts.student_notebooks`."


@pytest.mark.parametrize("name", [DDPM, FLOW])
def test_each_solution_passes_and_each_blank_fails(name, capsys):
    cell_ids = [cell_id for cell_id in read_cells(name) if cell_id.endswith("-answer")]
    assert len(cell_ids) == 5
    for cell_id in cell_ids:
        with pytest.raises(AssertionError, match="blank is not filled in"):
            run_exercise(name, cell_id, read_cells(f"student/{name}")[cell_id])
        capsys.readouterr()
        run_exercise(name, cell_id, read_cells(name)[cell_id])
        assert capsys.readouterr().out.count("Correct") == cell_ids.index(cell_id) + 1


MISTAKES = {
    (DDPM, "forward"): [
        (".sqrt()", "", "both coefficients lack"),
        ("signal_variance.sqrt()", "signal_variance", "x0 lacks its square root"),
        ("(1 - signal_variance).sqrt()", "(1 - signal_variance)", "variance of the noise"),
        ("(1 - signal_variance).sqrt()", "(1 - signal_variance.sqrt())", "not 1 − √ᾱ"),
        ("alpha_bar[t]", "alpha_bar[t - 1]", "off by one"),
        ("alpha_bar[t]", "(1 - beta[t])", "cumulative"),
        ("alpha_bar[t]", "(1 - alpha_bar[t])", "swapped"),
        (".view(-1, *[1] * (x0.ndim - 1))", "", "do not broadcast"),
        ("*[1] * (x0.ndim - 1)", "1, 1, 1", "shape (5, 2), got float32 (5, 1, 5, 2)"),
        ("* eps", "* torch.randn_like(x0)", "Use the argument eps"),
        ("return ", "", "return statement"),
        ("* eps", "* eps * 2", "no known mistake"),
    ],
    (DDPM, "loss"): [
        ("1, T + 1", "1, T", "got 1..199"),
        ("1, T + 1", "0, T", "got 0..199"),
        ("(len(x0),)", "(1,)", "its own t"),
        ("randn_like", "rand_like", "got mean 0.50"),
        ("add_noise(x0, t, eps)", "x0", "give the network the noised batch"),
        ("- eps)", "- x0)", "eps, not x0"),
        ("- eps)", "- torch.randn_like(x0))", "The loss is wrong"),
        (".mean()", ".sum()", "not summed"),
        (".mean()", "", "shape ()"),
        (".square()", ".abs()", "absolute value"),
        (".mean()", ".mean().detach()", "no gradient"),
    ],
    (DDPM, "ddpm"): [
        ("beta[t].sqrt() * z", "beta[t] * z", "β is a variance"),
        ("t > 1", "t > 0", "last step must add no noise"),
        ("t > 1", "t > 2", "t = 2 is wrong: the noise"),
        ("x_t - beta", "x_t + beta", "subtracted"),
        (" / (1 - beta[t]).sqrt()", "", "must be divided"),
        ("(1 - beta[t]).sqrt()", "alpha_bar[t].sqrt()", "divided by √ᾱ"),
        ("(1 - alpha_bar[t]).sqrt()", "(1 - alpha_bar[t])", "denominator"),
    ],
    (DDPM, "ddim"): [
        ("step.u.", "step.t.", "equals x_t"),
        (" / step.t.a", "", "divided by step.t.a"),
        ("step.u.sigma", "step.t.sigma", "not by step.u.sigma"),
        (" + step.u.sigma * eps_hat", "", "ε̂ is missing"),
    ],
    (DDPM, "guidance"): [
        ("return unconditional", "return conditional", "convention"),
        ("(conditional - unconditional)", "(unconditional - conditional)", "wrong sign"),
        ("(conditional - unconditional)", "conditional", "scale the difference"),
    ],
    (FLOW, "loss"): [
        ("(eps - x0)", "(x0 - eps)", "wrong sign"),
        ("(eps - x0)", "eps", "not eps"),
        ("(1 - s[:, None]) * x0 + s[:, None] * eps", "eps.lerp(x0, s[:, None])", "reversed"),
        ("(1 - s[:, None]) * x0", "x0", "mean 0 and std 1"),
        ("torch.rand(len(x0))", "torch.randn(len(x0))", "uniform on [0, 1]"),
        ("torch.rand(len(x0))", "torch.rand(1)", "its own s"),
        ("[:, None]", "", "do not broadcast"),
    ],
    (FLOW, "dropout"): [
        ("< probability", "> probability", "inverted"),
        ("< probability", "< 0.2", "Expected 70%"),
        ("torch.rand(len(labels))", "torch.rand(1)", "one random number for each"),
        ("NULL_LABEL, labels", "0, labels", "some became a class"),
        ("return ", "labels[:] = ", "modified in place"),
    ],
    (FLOW, "euler"): [
        ("(u - s)", "(s - u)", "wrong sign"),
        ("(u - s)", "-1 / (len(times) - 1)", "uneven"),
        ("(len(x),), s", "(len(x),), u", "at s, not at u"),
        ("torch.full((len(x),), s)", "s", "torch.full"),
        ("x = x +", "x +=", "modified in place"),
        ("states = [x]", "states = []", "start first"),
        ("return states", "return x", "Return a list"),
    ],
    (FLOW, "x0"): [
        ("x_s - s", "x_s + s", "subtracted"),
        ("- s * velocity", "+ (1 - s) * velocity", "it is the noise"),
        ("- s * velocity", "- (1 - s) * velocity", "not 1 − s"),
    ],
}


@pytest.mark.parametrize(
    ("name", "exercise", "old", "new", "diagnosis"),
    [(*key, *mistake) for key, mistakes in MISTAKES.items() for mistake in mistakes],
)
def test_check_diagnoses_mistake(name, exercise, old, new, diagnosis):
    source = edit_solution(name, exercise, old, new)
    with pytest.raises(AssertionError, match=re.escape(diagnosis)):
        run_exercise(name, f"{exercise}-answer", source)


@pytest.mark.parametrize(
    ("name", "exercise", "old", "new"),
    [
        (DDPM, "ddpm", "(1 - beta[t]).sqrt()", "(alpha_bar[t] / alpha_bar[t - 1]) ** 0.5"),
        (DDPM, "ddim", "(x_t - step.t.sigma * eps_hat) / step.t.a", "step.now.x0_hat"),
        (FLOW, "loss", "torch.randn_like(x0)", "torch.randn(x0.shape)"),
        (FLOW, "loss", "(1 - s[:, None]) * x0 + s[:, None] * eps", "x0.lerp(eps, s[:, None])"),
        (FLOW, "dropout", "< probability", "> 1 - probability"),
    ],
)
def test_check_accepts_equivalent_answer(name, exercise, old, new, capsys):
    run_exercise(name, f"{exercise}-answer", edit_solution(name, exercise, old, new))
    assert "Correct" in capsys.readouterr().out


def test_flow_homework_shows_the_effects_that_its_questions_ask_about():
    namespace = {}
    for source in read_cells(FLOW).values():
        exec(source.replace("UPDATES = 3000", "UPDATES = 600"), namespace)
    results = namespace["results"]
    assert min(namespace["runs"], key=lambda w: results[f"w = {w}"]["Fréchet"]) == 1
    assert results["w = 4"]["accuracy"] > results["data"]["accuracy"] + 0.03
    assert results["w = 4"]["recall"] < results["w = 1"]["recall"] - 0.1
    assert namespace["difference"] < 1e-3
