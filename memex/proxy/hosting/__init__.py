"""What a server takes from its machine, and the bounds on each.

- `machine`: how much memory and how many open files this process may have
- `connections`: accepting connections while there are files for them, and dropping those that stall
- `bodies`: the memory for request bodies in flight
- `processes`: several processes behind one socket
"""
