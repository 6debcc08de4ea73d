"""Tables read from one fit."""
