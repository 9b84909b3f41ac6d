import pytest
from pickling_scripts import HERE, checks_in, outcomes_of

SCRIPTS = sorted(path.name for path in (HERE / "scripts").glob("*.py"))


@pytest.fixture(scope="module")
def outcomes():
    return {}


@pytest.mark.parametrize(
    ("script", "check"), [(script, check) for script in SCRIPTS for check in checks_in(script)]
)
def test_script(script, check, outcomes, tmp_path):
    if script not in outcomes:
        outcomes[script] = {}
        outcomes[script] = outcomes_of(script, tmp_path)
    if failure := outcomes[script].get(check, "the script did not finish"):
        pytest.fail(failure, pytrace=False)
