# The shipped priors against no guide and the default one, and the networks with no search.
version: 1
worlds: [doors, rocksample]
planners: [{guide: none}, {guide: prior}, pomcp, {policy: prior}]
budgets: [1ms]
episodes: 400
seed: 5
