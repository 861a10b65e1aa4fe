"""Runs the notebooks as a user would. They share one kernel, and so one JVM, but no variable and no lake."""

import os
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

from tests.conftest import JVM_OPTIONS

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
# Something that each must show, beyond passing its own assertions.
SHOWN = {
    "1-inside-a-table": "<details open>",
    "2-evolution-and-time-travel": "<td>UPDATE_BEFORE</td>",
    "3-write-audit-publish": "not_null(customer)",
    "4-streaming-and-cdc": "<td>dairy</td>",
    "5-reflections": "image/png",
    "6-views-and-pipelines": "<td>incremental</td>",
}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder, manager = tmp_path_factory.mktemp("kernel"), AsyncKernelManager(kernel_name="python3")
    added = {"SPARK_SUBMIT_OPTS": JVM_OPTIONS, "TMPDIR": str(folder), "IPYTHONDIR": str(folder / "ipython")}
    run_sync(manager.start_kernel)(cwd=folder, env=os.environ | added)
    yield manager
    run_sync(manager.shutdown_kernel)()


def test_the_notebooks_are_stored_without_outputs():
    assert [path.stem for path in NOTEBOOKS] == list(SHOWN)
    for path in NOTEBOOKS:
        notebook = nbformat.read(path, as_version=4)
        nbformat.validate(notebook)
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells), path


@pytest.mark.heavy
@pytest.mark.process
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(kernel, path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = NotebookClient(notebook, km=kernel, timeout=600)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
        nbformat.write(notebook, tmp_path / path.name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    # A display that fails does not fail its cell.
    assert not [output for output in outputs if output.output_type == "error"]
    assert SHOWN[path.stem] in str(outputs)
