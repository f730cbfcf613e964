"""Long jobs, cut into pieces that run in this process or on a cluster."""
