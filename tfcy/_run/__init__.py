"""The entry points, the plan of a call and the choice of back end."""
