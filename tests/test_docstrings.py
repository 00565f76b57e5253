"""Every public function and class has a docstring whose example runs."""

import doctest
import inspect

import jax.numpy as jnp
import numpy as np
import pytest

import envpg

MODULES = envpg, envpg.gym, envpg.relay, envpg.sheets
PUBLIC = {
    f"{module.__name__}.{name}": thing
    for module in MODULES
    for name in module.__all__
    if inspect.isfunction(thing := getattr(module, name)) or inspect.isclass(thing)
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_names_the_arguments_and_its_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    thing, runner = PUBLIC[name], doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(thing, name, globs={"envpg": envpg, "np": np, "jnp": jnp}):
        runner.run(example)
    assert not runner.failures
    if inspect.isfunction(thing):
        assert runner.tries
        assert [each for each in inspect.signature(thing).parameters if f"{each}:" not in thing.__doc__] == []
