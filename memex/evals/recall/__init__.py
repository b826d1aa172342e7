"""Evidence recall on public data sets, through the real proxy and beside baselines."""
