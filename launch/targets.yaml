# The standard benchmarks at 1 ms, with and without a guide.
version: 1
worlds: [rocksample, {world: rocksample, size: 11}, tag]
planners: [pomcp, {guide: none}]
budgets: [1ms]
episodes: 1000
seed: 1
