"""The classes of the Python package, against the schema."""

import runpy

from support import ROOT


def test_the_classes_are_those_of_the_schema():
    tool = runpy.run_path(ROOT / "tools/python_types.py")
    assert tool["OUTPUT"].read_text() == tool["module_text"](), "run tools/python_types.py"
