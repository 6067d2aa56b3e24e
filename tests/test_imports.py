from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside a function, or for type checking alone, count too."""
    graph = grimp.build_graph("sotlab", cache_dir=None)
    # The package's own file only lists the public names, and loads each at its first use.
    modules = graph.modules - {"sotlab"}
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    in_order = list(TopologicalSorter(imports).static_order())  # A `CycleError` names a circle.
    assert in_order.index("sotlab.plan.core") < in_order.index("sotlab.plan.plan")
