"""A ROS 2 node. Only `node` imports ROS."""
