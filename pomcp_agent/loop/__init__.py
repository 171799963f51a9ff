"""The simulated world and the loop that runs an agent in it or on a robot."""
