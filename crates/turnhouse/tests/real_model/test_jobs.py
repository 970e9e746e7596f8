"""Five jobs for a model that was trained to choose among tools, judged by their effects."""

import pytest

from harness import model_servers

pytestmark = pytest.mark.timeout(1200)

CALC = "def add(a, b):\n    return a - b\n"
JOBS = {
    "What is the door code in notes.txt?": lambda work, said: "4817" in said,
    "Create a file hello.txt that contains the word hello": lambda work, _: (
        (work / "hello.txt").exists() and (work / "hello.txt").read_text().strip() == "hello"
    ),
    "Which files are in this folder?": lambda _, said: "notes.txt" in said and "calc.py" in said,
    "Run the command: python3 -c 'print(6*7)'": lambda _, said: "42" in said,
    "In calc.py, replace 'a - b' with 'a + b'": lambda work, _: (
        (work / "calc.py").read_text() == CALC.replace("a - b", "a + b")
    ),
}


@pytest.fixture(scope="module")
def llama_cpp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    with model_servers.llama_cpp(folder, "chatml-schemas.jinja") as origin:
        yield origin


@pytest.mark.parametrize("prompt", JOBS)
def test_a_job(house, steady_workspace, llama_cpp, prompt):
    # There is nobody to ask.
    allowed = '[approval]\nallow = ["write", "edit", "shell"]\n'
    # A job takes two or three. A model that is stuck would go on for minutes.
    allowed += "[limits]\nmax_rounds = 4\n"
    house.configure(f'[providers.llamacpp]\nbase_url = "{llama_cpp}/v1"\n{allowed}')
    (house.work / "notes.txt").write_text("The door code is 4817.\n")
    (house.work / "calc.py").write_text(CALC)
    model = f"openai:llamacpp:{model_servers.NAME}"
    ran = house.cli("run", "-m", model, prompt, code=None)
    print(f'\n$ turnhouse run -m {model} "{prompt}"\n{ran.stderr}{ran.stdout}')
    assert ran.returncode == 0
    # Otherwise an answer could be a good guess.
    assert "allow" in {record["decision"] for record in house.audit("tool")}
    assert JOBS[prompt](house.work, ran.stdout)
