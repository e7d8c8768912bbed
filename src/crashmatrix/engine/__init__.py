"""Planning cells, running them, and deciding what their runs mean."""
