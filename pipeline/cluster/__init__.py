"""Ray: starting or joining a cluster, scheduling workers, and receiving their events."""
