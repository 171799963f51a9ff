# Few enough states to enumerate. The two ends look alike, and only the alcove tells them apart.
version: 1
model: doors
params:
  plan: |
    #########
    #G.D.D.S#
    ####.####
    ###...###
    #########
