"""The plain values that a plan is asked for with: the load of requests, and the site."""
