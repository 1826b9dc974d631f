class Scores:
    pass
