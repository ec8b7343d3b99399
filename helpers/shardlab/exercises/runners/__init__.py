"""What the labs run a learner's work with: shells, servers, jobs, ranks and a practice Hub."""
