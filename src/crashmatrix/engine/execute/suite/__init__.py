"""Running a project's tests so that each has a result, whatever becomes of the others."""
