def objective_of(rows):
    return "abs_gap"
