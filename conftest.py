"""The examples in docstrings go on from the one in the package's own."""

import doctest

import pytest

import ulterior


@pytest.fixture(scope="session")
def _examples():
    names = {}
    for example in doctest.DocTestParser().get_examples(ulterior.__doc__):
        exec(example.source, names)
    return names


@pytest.fixture(autouse=True)
def _go_on_from_the_examples(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(request.getfixturevalue("_examples"))
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
