"""Problems from public benchmarks, by hub id or local file."""
