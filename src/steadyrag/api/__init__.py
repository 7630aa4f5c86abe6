"""The public functions, one for each command. `steadyrag` itself exports them."""
