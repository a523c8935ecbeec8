"""The processes of one job: a supervisor on each node, and a worker for each rank."""
