from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and those for types count too."""
    graph = grimp.build_graph("sotlab", cache_dir=None)
    # The top module only names the public API, which it imports on first use.
    modules = graph.modules - {"sotlab"}
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    assert set(TopologicalSorter(imports).static_order()) >= modules  # A circle raises.
