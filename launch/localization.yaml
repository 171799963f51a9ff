# From an unknown pose. Add your own map files to `worlds`.
version: 1
worlds: [localization]
planners: [pomcp, most-likely, qmdp]
budgets: [10ms]
episodes: 100
seed: 1
