"""The notebooks run, explain their code, and are stored with clean outputs.

`python -m tests.test_notebooks [NOTEBOOK ...]` runs them again and stores the new outputs. The prose quotes those
outputs, so it names each notebook whose text output has changed.
"""

import base64
import io
import re
import sys
import tempfile
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from PIL import Image

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
LOCAL_PATH = re.compile(r"(?<![\w<.])/(?:tmp|home|root|Users|var)/|site-packages|\b[A-Z]:\\")

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def executed(path, folder):
    notebook = nbformat.read(path, as_version=4)
    # With no folder of kernels to search, "python3" is this interpreter, whatever else is installed under that name.
    kernel = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, km=kernel, timeout=900, record_timing=False, coalesce_streams=True)
    return client.execute(cwd=str(folder), cleanup_kc=True)


def source_of(path, cell_type):
    return "\n".join(cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == cell_type)


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def text_of(notebook):
    """Return all that the cells print or show as text, without progress bars and notices."""
    shown = [output for output in outputs_of(notebook) if output.get("name") != "stderr"]
    return "\n".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in shown)


def warnings_of(notebook):
    return [out.text for out in outputs_of(notebook) if out.get("name") == "stderr" and "Warning:" in out.text]


def test_the_index_lists_every_notebook():
    listed = re.findall(r"\]\((.+?\.ipynb)\)", (FOLDER / "README.md").read_text(encoding="utf-8"))
    assert listed
    assert listed == [path.name for path in NOTEBOOKS]


@each_notebook
def test_has_more_prose_than_code(path):
    assert len(source_of(path, "markdown")) > 1.5 * len(source_of(path, "code"))


@each_notebook
def test_links_lead_to_files(path):
    links = re.findall(r"\]\((?!https://)([^)#]+)", source_of(path, "markdown"))
    assert links
    assert not [link for link in links if not (FOLDER / link).is_file()]


@each_notebook
def test_stored_outputs_are_whole_and_clean(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    outputs = outputs_of(notebook)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    assert not LOCAL_PATH.search(text_of(notebook))
    assert not any(cell.metadata for cell in notebook.cells)


@pytest.mark.slow
@each_notebook
def test_runs_in_an_empty_folder_and_leaves_it_empty(path, tmp_path):
    notebook = executed(path, tmp_path)
    assert text_of(notebook)
    assert not warnings_of(notebook)
    assert not list(tmp_path.iterdir())


def with_palette(png):
    """Return a base64 picture in 256 colours, at about a third of its size."""
    smaller = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB").quantize().save(smaller, "png", optimize=True)
    return base64.b64encode(smaller.getvalue()).decode()


def is_worth_storing(output):
    """Leave out standard error, and the blank line that a finished progress bar leaves."""
    return output.output_type != "stream" or (output.name == "stdout" and not output.text.isspace())


def store(path):
    before = text_of(nbformat.read(path, as_version=4))
    with tempfile.TemporaryDirectory() as folder:
        notebook = executed(path, folder)
    sys.stderr.writelines(warnings_of(notebook))
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if is_worth_storing(output)]
    for output in outputs_of(notebook):
        if "image/png" in output.get("data", {}):
            output.data["image/png"] = with_palette(output.data["image/png"])
    nbformat.write(notebook, path)
    print(f"{path.name}: {'the same text' if text_of(notebook) == before else 'new text, so check the prose'}")


if __name__ == "__main__":
    for name in sys.argv[1:] or NOTEBOOKS:
        store(Path(name))
