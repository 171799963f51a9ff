"""Online planners behind one protocol, and the interface through which guides steer them."""
