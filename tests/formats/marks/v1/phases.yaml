# What a plan says of the node in each file of `unfinished/`.
drain: draining
change: changing
discard: changing
discard-old: changing
start: starting
check: finishing # It has no checks to pass.
finish: finishing
scratch: changing
failed: halted
