pomcp:
  ros__parameters:
    autostart: true
    map: ""                  # a map .yaml; if empty, the map comes from the topic
    budget: 0.02
    radius: 0.2
    max_speed: 0.5
    max_turn_rate: 1.2

simulated_robot:
  ros__parameters:
    start: [-6.0, 3.0, 0.0]
    mount: [-0.04, 0.0, 1.571]   # as on a TurtleBot 4; the planner learns it from tf
