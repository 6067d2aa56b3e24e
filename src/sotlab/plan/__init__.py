"""What every study is made of: speakers, stages, tables, judges and comparisons."""
