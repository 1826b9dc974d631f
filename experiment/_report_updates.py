from base.callback import Callback


class Report(Callback):
    def __init__(self, run):
        pass
