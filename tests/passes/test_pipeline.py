"""The list of passes."""

from passlens.passes import pipeline

PASSES = {name: run for stage in pipeline.STAGES.values() for name, run in stage.items()}


def test_a_module_that_holds_passes_is_named_after_one_of_them():
    """A user who sees a pass's name in a profile can then find its source."""
    names_by_module = {}
    for name, run in PASSES.items():
        names_by_module.setdefault(run.__module__, []).append(name)
    assert {module: names for module, names in names_by_module.items() if module.rpartition(".")[2] not in names} == {}
