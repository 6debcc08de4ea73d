"""Standard errors, intervals and tests, from sums over chunks of rows."""
