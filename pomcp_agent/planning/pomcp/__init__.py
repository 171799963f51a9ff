"""POMCP (Silver and Veness, 2010), as parts that are composed when its kernel is built."""
