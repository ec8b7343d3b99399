"""What a run says at its end: the summary, the pilot's report and the methods paragraph."""
