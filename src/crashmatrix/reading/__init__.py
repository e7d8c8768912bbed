"""From a report's text to files, a command, variables and requirements. Nothing here runs any."""
