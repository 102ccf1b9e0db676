import shutil
import warnings
from types import SimpleNamespace

import pytest

import ggufsmith
from support import tiny_models
from support.cases import CASES


def pytest_collection_modifyitems(items):
    """A test marked `rows_with("exports")` is only for the rows of which that is true."""

    def applies(item):
        return all(
            getattr(CASES[item.callspec.params["tiny"]], mark.args[0]) for mark in item.iter_markers("rows_with")
        )

    items[:] = filter(applies, items)


@pytest.fixture(scope="session", params=CASES)
def tiny(request, tmp_path_factory):
    """A row of `CASES`: built by transformers, saved, converted to F32 and run in llama.cpp."""
    case, place = CASES[request.param], tmp_path_factory.mktemp("tiny")
    model = case.build()
    folder = tiny_models.save(model, place / "source")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        path = ggufsmith.convert_model(folder, place, "F32").path
    run = case.evaluate(path)
    yield SimpleNamespace(
        name=request.param,
        case=case,
        model=model,
        folder=folder,
        path=path,
        warnings=[str(warning.message) for warning in caught],
        run=run,
        tokens=run.tokens,
        expected=tiny_models.outputs(model, run.tokens),
    )
    shutil.rmtree(place)
