"""From rows to coefficients, on arrays and chunk by chunk. Nothing here reads a user's fit."""
