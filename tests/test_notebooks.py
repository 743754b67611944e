import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
CELL_TIMEOUT_SECONDS = 600  # includes compilation
LOCAL_PATH = re.compile(
    r"site-packages|ipykernel_\d|(?<![\w.<])/(home|Users|root|tmp|work)/|C:\\Users"
)

parametrize_notebooks = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def list_outputs(notebook):
    return [*cell.get("outputs", ()) for cell in notebook["cells"]]


def list_error_outputs(notebook):
    """Return the error outputs and the stderr outputs, which include warnings."""
    return [
        output
        for output in list_outputs(notebook)
        if output["output_type"] == "error" or output.get("name") == "stderr"
    ]


@parametrize_notebooks
def test_notebook_is_saved_with_clean_outputs(path):
    notebook = json.loads(path.read_text(encoding="utf-8"))
    counts = [cell["execution_count"] for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert list_error_outputs(notebook) == []
    texts = [out.get("text") or out["data"].get("text/plain", "") for out in list_outputs(notebook)]
    assert [text for text in map("".join, texts) if LOCAL_PATH.search(text)] == []


@pytest.mark.notebook
@parametrize_notebooks
def test_notebook_runs_without_warnings(path, tmp_path):
    nbclient = pytest.importorskip("nbclient", reason="needs the extra named notebooks")
    notebook = pytest.importorskip("nbformat").read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=CELL_TIMEOUT_SECONDS)
    assert list_error_outputs(notebook) == []
