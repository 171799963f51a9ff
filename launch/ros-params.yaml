pomcp:
  ros__parameters:
    autostart: true
    map: ""                  # a map .yaml; if empty, the map comes from the topic
    budget: 0.02
    radius: 0.2
    mount: [0.1, 0.0, 0.0]   # the scanner's x, y and yaw on the robot
    max_speed: 0.5
    max_turn_rate: 1.2
    enable_stamped_cmd_vel: false

simulated_robot:
  ros__parameters:
    start: [-6.0, 3.0, 0.0]
    mount: [0.1, 0.0, 0.0]
