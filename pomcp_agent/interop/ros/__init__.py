"""The ROS 2 node, and the replay of bags. Only the subpackage `node` imports ROS."""
