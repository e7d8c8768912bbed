"""Setting a cell up for a project's tests, which `engine/execute/suite` then runs."""
