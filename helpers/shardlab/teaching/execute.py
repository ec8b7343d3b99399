"""Run a notebook, and keep its outputs even if it fails.

Usage: python -m shardlab.teaching.execute NOTEBOOK
"""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError


def main(path: Path) -> int:
    notebook = nbformat.read(path, as_version=4)
    in_its_folder = {"metadata": {"path": str(path.parent)}}
    client = NotebookClient(notebook, timeout=None, resources=in_its_folder)
    try:
        client.execute()
    except CellExecutionError:
        return 1  # the error is among the outputs
    finally:
        nbformat.write(notebook, path)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
