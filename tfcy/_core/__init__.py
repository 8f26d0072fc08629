"""What every layer needs: blocks of memory, strings in them, a status and the counter of runs."""
