# Published problems with no value, guide or tuning: pomcp bench launch/rules-alone.yaml
version: 1
worlds:
  - name: RockSample(7,8)
    world: ../benchmarks/bare_models.py:Rocks
    size: 7
    rocks: [[2, 0], [0, 1], [3, 1], [6, 3], [2, 4], [3, 4], [5, 5], [1, 6]]
    budgets: [1ms]
  - name: RockSample(11,11)
    world: ../benchmarks/bare_models.py:Rocks
    size: 11
    rocks: [[0, 3], [0, 7], [1, 8], [2, 4], [3, 3], [3, 8], [4, 3], [5, 8], [6, 1], [9, 3], [9, 9]]
    budgets: [1ms]
  - {name: Bridge, world: ../benchmarks/bare_models.py:Bridge, budgets: [1ms]}
  - {name: Adventurer, world: ../benchmarks/bare_models.py:Adventurer, budgets: [1ms]}
  - {name: Courier, world: ../benchmarks/bare_models.py:Courier}
  - lasertag
  - subhunt
  - vdptag
  - pocman
  - battleship
  - objectsearch
budgets: [10ms]
episodes: 500
seed: 1
