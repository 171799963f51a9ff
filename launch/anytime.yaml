# Return against budget: pomcp bench launch/anytime.yaml
version: 1
worlds:
  - {world: rocksample, name: "RockSample(7,8)"}
  - {world: rocksample, size: 11, name: "RockSample(11,11)"}
  - {world: tag, name: Tag}
  - {world: doors, name: doors, max_steps: 150}
planners:
  - {planner: pomcp, name: default}
  - {planner: pomcp, guide: none, name: no guide}
  - textbook
budgets: [0.1ms, 1ms, 10ms]
episodes: 100
seed: 1
