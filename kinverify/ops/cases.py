"""Whether two faces come from one photograph."""

UNKNOWN, APART, TOGETHER = -1, 0, 1
