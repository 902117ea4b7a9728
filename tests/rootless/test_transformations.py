"""That a transformed case is the same program, with the same header."""

import ast
import subprocess
import sys
import textwrap

import pytest
import runner
import transformations

PROGRAM = textwrap.dedent('''\
    # says: Lock 'guard'
    import collections
    import sys

    guard, total = None, 0
    TEXT = """one
        two"""


    class Tally(collections.Counter):
        def add(self, word):
            self[word] += 1


    def count(words, limit):
        global total
        tally = Tally()
        for attempt, item in enumerate(words):
            tally.add(word=item)
            total += attempt
        try:
            words.count()
        except TypeError as tally:
            return f"é{total} of {limit!r}", sys._getframe().f_lineno


    print(count(
        TEXT.split(), limit=3), TEXT)
''')


def output(source):
    return subprocess.check_output([sys.executable, "-c", source], text=True)


def test_renaming_changes_the_programs_own_names_and_nothing_else():
    assert transformations.own_names(PROGRAM) == ["TEXT", "attempt", "count", "item", "tally", "total", "words"]
    for stems in (transformations.LIKE_RETRIES, transformations.LIKE_WORK):
        renamed = transformations.renamed(PROGRAM, stems)
        assert transformations.own_names(renamed) == sorted(stems)
        assert output(renamed) == output(PROGRAM)


def test_the_whole_program_runs_while_an_exception_is_handled():
    source = transformations.inside_except(PROGRAM + "print(sys.exc_info()[0].__name__)\n")
    assert output(source).endswith("one\n    two\nFileNotFoundError\n")


def shape(tree):
    return [(type(node), getattr(node, "lineno", 0)) for node in ast.walk(tree)]


def test_every_case_keeps_its_structure_and_its_header(tmp_path):
    for case in runner.cases():
        for name, transformed in transformations.of_case(case).items():
            original, tree = ast.parse(case.read_text()), ast.parse(transformed.source)
            if name == "inside_except":
                assert list(map(ast.dump, tree.body[0].handlers[0].body)) == list(map(ast.dump, original.body)), case
            else:
                assert shape(tree) == shape(original), case
            (copy := tmp_path / transformed.file_name).write_text(transformed.source)
            assert runner.header_lines(copy) == runner.header_lines(case)


def test_a_package_is_imported_from_outside_site_packages(tmp_path):
    links = transformations.link_packages(sys.executable, tmp_path)
    code = f"import sys; sys.path[:0] = {list(map(str, links))}; import pytest; print(pytest.__file__)"
    assert "site-packages" in pytest.__file__
    assert output(code).startswith(f"{tmp_path}/libs")
