# Three look-alike corridors of offices. The stairwell is where the goal would be if the robot
# had the building the wrong way round.
version: 1
model: doors
params:
  plan: |
    #####################
    #..#..#..#.#..#..#.G#
    ##D##D##D#.#D##D##D##
    #...................#
    ##D##D####.####D##D##
    #..#..####D####..#..#
    ##########.##########
    #...................#
    ##D##D##D#.#D##D#####
    #..#..#..#D#..#..####
    ##########.##########
    #...................#
    ##D##D##D#.#D##D##D##
    #S.#..#..#.#..#..#..#
    #####################
