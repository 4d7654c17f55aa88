"""Linear SVMs, with one weight for each feature and output.

`problem` states an objective, `solve` chooses among the solvers, and `train` poses and runs the
problems of one model. Every solver stops on the duality gap that `record` keeps.
"""
