"""Default fits of many kinds of problem, against peers and against a released commit."""
