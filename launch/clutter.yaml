# From an unknown pose, among people and things that the map does not show. Add your own maps.
version: 1
worlds: [{world: localization, people: 5, unmapped: 3}]
budgets: [20ms]
episodes: 100
seed: 1
