"""Which samples a rank gets at each step, and how that place is saved and resumed."""
