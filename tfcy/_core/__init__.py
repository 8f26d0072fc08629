"""What every back end needs: a status, the counter of runs, and C arrays that Python owns."""
