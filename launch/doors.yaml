# A lost robot finds its goal at 100 Hz. Flags of `pomcp run` override these settings.
version: 1
world: doors
agent:
  budget: 9ms
rate: 100
episodes: 10
