# Twelve offices that look the same, even turned half round. Only the two back rooms differ.
image: offices.png
resolution: 0.05
origin: [-12.0, -7.0, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
