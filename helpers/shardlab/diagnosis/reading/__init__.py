"""Reading a log: its blocks of text, one line of it, and the settings that it shows."""
