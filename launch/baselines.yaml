# The search against acting on the likeliest state, and on state values averaged over the belief.
version: 1
worlds: [doors, doors-small]
planners: [most-likely, qmdp, pomcp, {guide: none}]
budgets: [1ms]
episodes: 400
seed: 1
